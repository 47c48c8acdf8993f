# Builds the packages and checks that they install and run. The Makefile includes this.

.PHONY: dist deb wheel-files check-packages check-debootstrap

VERSION := $(shell sed -n 's/^.define AS_VERSION "\(.*\)"/\1/p' lib/core/core.h)
DIST := $(BUILD)/dist
TARBALL := $(DIST)/autoshard-$(VERSION).tar.gz
SCRIPTS += pipelines/package/completion.bash

dist:
	@pipelines/package/dist $(TARBALL)

NEEDS_deb := deb
deb: all
	rm -rf $(DIST)/debian
	+$(MAKE) -s install DESTDIR=$(DIST)/debian/autoshard PREFIX=/usr
	@pipelines/package/deb $(DIST) $(VERSION)

# The library and the commands as pipelines/torch/setup.py takes them. It bundles the libraries that
# they need, in lib/autoshard. The run path is a DT_RPATH, which also serves those libraries.
wheel-files: $(WHEEL_FILES)
WHEEL_LINK = $(LINK) -s -Wl,--exclude-libs=ALL,--disable-new-dtags,-rpath,'$$ORIGIN/../lib/autoshard' \
	$(if $(filter %.so,$@),-shared) $(filter %.o,$^) $(LIBRARY) -o $@

# The shared libarchive would bring 35 MB of libxml2 and ICU, which its zip reader does not use. So
# the static one is tried first, with whichever of the shared one's libraries it needs.
STATIC_LIBARCHIVE = -l:libarchive.a \
	$$(ldd "$$($(CC) -print-file-name=libarchive.so)" | grep -o '/[^ ]*/lib[^ ]*')
$(BUILD)/wheel/libautoshard.so: $(SHARED_INPUTS)
$(BUILD)/wheel/as-place: $(LP_OBJECT)
$(COMMANDS:$(BUILD)/bin/%=$(BUILD)/wheel/%): $(BUILD)/wheel/%: $(BUILD)/obj/cmd/%.o \
	$(BUILD)/obj/cmd/cli.o $(LIBRARY)
$(filter $(BUILD)/wheel/%,$(WHEEL_FILES)):
	$(call say,LINK) { $(WHEEL_LINK) $(STATIC_LIBARCHIVE) $(LIBS); } 2>/dev/null || \
		$(WHEEL_LINK) $(LIBS)

# ONLY chooses among these. TORCH_PYTHON may name any Python that has pip and PyTorch.
PACKAGE_CHECKS = $(or $(ONLY),tarball deb git no-cuda clang wheel editable pip-git)
PYTHON_CHECKS = $(filter wheel editable pip-git,$(PACKAGE_CHECKS))
NEEDS_check-packages = installed $(filter deb clang,$(PACKAGE_CHECKS)) $(if $(PYTHON_CHECKS),peers)
check-packages: $(if $(TORCH_PYTHON),,$(if $(PYTHON_CHECKS),$(PEERS)/ready)) | packages
	@pipelines/package/dist $(TARBALL)
	@TORCH_PYTHON="$(or $(TORCH_PYTHON),$(PEERS)/bin/python)" pipelines/package/check $(TARBALL) $(PACKAGE_CHECKS)

# This needs root. COMMAND is what runs in the new system.
check-debootstrap: export AS_COMMAND := $(or $(value COMMAND),.ci/run)
check-debootstrap:
	@pipelines/need debootstrap
	@pipelines/package/fresh-root $(BUILD)/debootstrap "$$AS_COMMAND"
