# The threaded code under ThreadSanitizer. tests/checks.mk includes this.

.PHONY: tsan
TSAN := $(BUILD)/tsan
NEEDS_tsan := test
MPI_GOALS += tsan

# The emulated GPUs come from the plain build, since the sanitizer cannot follow their fibers.
tsan: $(SHIM) $(CUBLAS_SHIM)
	+$(MAKE) commands $(patsubst $(BUILD)/%,$(TSAN)/%,$(KERNEL_TESTS) $(MPI_PLUGIN)) BUILD=$(TSAN) \
		NVCC= CFLAGS='-O1 -g' SANITIZE=-fsanitize=thread
	ln -sfn ../shim $(TSAN)/shim
	AS_BUILD="$(abspath $(TSAN))" bats --tap tests/threads
