VERSION := $(shell sed -n 's/^const Version = "\(.*\)"/\1/p' api/version.go)
ARCHES := amd64 arm64
FORMATS := deb rpm
NFPM := go run github.com/goreleaser/nfpm/v2/cmd/nfpm@v2.46.3

export CGO_ENABLED := 0
# The packages hold Go's own HTTP and TLS code, so they need its latest security fixes.
export GOTOOLCHAIN := go1.27.3

.PHONY: dist manual $(ARCHES)

# Static binaries, and .deb and .rpm packages, in dist/.
dist: $(ARCHES)

$(ARCHES): manual
	GOARCH=$@ go build -trimpath -ldflags=-s -o dist/sluice_$(VERSION)_linux_$@ ./cmd/sluice
	for format in $(FORMATS); do \
		VERSION=$(VERSION) ARCH=$@ $(NFPM) package -f packaging/nfpm.yaml -t dist/sluice_$(VERSION)_$@.$$format || exit; \
	done

manual:
	rm -rf dist/share
	go build -o dist/share/sluice ./cmd/sluice
	cd dist/share && ./sluice manpages man && gzip -n man/*.1
	cd dist/share && for shell in bash zsh fish; do ./sluice completion $$shell >completion.$$shell || exit; done
