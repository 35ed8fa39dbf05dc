"""Where tensors live and primitives run: the CPU and Vulkan behind one interface."""
