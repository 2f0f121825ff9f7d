# What the GPU back ends conclude about a machine. It needs no vendor's header, so the tests can describe any machine.
burnish_library(discovery PUBLIC burnish_io burnish_ops)
