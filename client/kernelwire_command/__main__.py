from kernelwire_command.options import main

main()
