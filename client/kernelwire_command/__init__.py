"""The `kernelwire` command. It lies outside the SDK's package, which is slow to import."""
