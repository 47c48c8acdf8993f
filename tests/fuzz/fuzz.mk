# Every parser under libFuzzer, ASan and UBSan. Each C file here but harness.c is one fuzzer.

.PHONY: fuzz fuzzers

FUZZ_SECONDS ?= 300
FUZZERS := $(filter-out harness,$(basename $(notdir $(wildcard tests/fuzz/*.c))))
FUZZED := $(or $(ONLY),$(FUZZERS))

$(BUILD)/libexec/fuzz-%: $(BUILD)/obj/tests/fuzz/%.o $(BUILD)/obj/tests/fuzz/harness.o $(LIBRARY)
	$(call say,LINK) $(LINK) -fsanitize=fuzzer $(PLAIN_OBJECTS) $^ $(LIBS) -o $@

# Reports loop up to `items + count` over lists that may be NULL and empty. Only clang minds NULL + 0.
ifneq ($(findstring fuzzer,$(SANITIZE)),)
$(BUILD)/obj/lib/report/%.o: override SANITIZE += -fno-sanitize=pointer-overflow
endif

fuzzers: $(FUZZED:%=$(BUILD)/libexec/fuzz-%)
everything: $(call objects,tests/fuzz/*.c)

# The plain commands make the seeds. The vector kernels parse nothing and would take minutes to
# instrument, so they come from the plain build too.
fuzz: commands
	$(if $(filter-out $(FUZZERS),$(FUZZED)),$(error ONLY must be among: $(sort $(FUZZERS))))
	+@$(MAKE) fuzzers BUILD=$(BUILD)/fuzz CC=clang NVCC= CFLAGS='-O1 -g' \
		ISAS= PLAIN_OBJECTS='$(ISA_OBJECTS)' \
		SANITIZE='-fsanitize=fuzzer-no-link,address,undefined -fno-sanitize-recover=all'
	@$(WITH_COMMANDS) tests/fuzz/run $(BUILD)/fuzz $(FUZZ_SECONDS) $(FUZZED)
