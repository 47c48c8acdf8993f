# Builds the packages and checks that they install and run. The Makefile includes this.

.PHONY: dist deb check-packages check-debootstrap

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

# ONLY chooses among these. TORCH_PYTHON may name any Python that has pip and PyTorch.
PACKAGE_CHECKS = $(or $(ONLY),tarball deb git no-cuda clang wheel pip-git)
PYTHON_CHECKS = $(filter wheel pip-git,$(PACKAGE_CHECKS))
NEEDS_check-packages = installed $(filter deb clang,$(PACKAGE_CHECKS)) $(if $(PYTHON_CHECKS),peers)
check-packages: $(if $(TORCH_PYTHON),,$(if $(PYTHON_CHECKS),$(PEERS)/ready)) | packages
	@pipelines/package/dist $(TARBALL)
	@TORCH_PYTHON="$(or $(TORCH_PYTHON),$(PEERS)/bin/python)" pipelines/package/check $(TARBALL) $(PACKAGE_CHECKS)

# This needs root. COMMAND is what runs in the new system.
check-debootstrap: export AS_COMMAND := $(or $(value COMMAND),.ci/run)
check-debootstrap:
	@pipelines/need debootstrap
	@pipelines/package/fresh-root $(BUILD)/debootstrap "$$AS_COMMAND"
