from kernelwire_server.cli import main

main(prog_name="kernelwire-server")
