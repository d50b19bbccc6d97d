// Package packaging holds the systemd units, so that a host that has only the binary can be given them too.
package packaging

import (
	"bytes"
	"embed"
	"path/filepath"
	"strconv"

	"github.com/sluice-hpc/sluice/internal/base/home"
	"github.com/sluice-hpc/sluice/internal/base/systemd"
)

//go:embed *.service *.target
var units embed.FS

// packagedProgram is where the packages put the binary, and so what the units name.
const packagedProgram = "/usr/bin/sluice"

// InstallUnits writes those that the host lacks, to run the given program. It reports whether it wrote any.
func InstallUnits(program string) (wrote bool, err error) {
	entries, err := units.ReadDir(".")
	if err != nil {
		return false, err
	}
	for _, entry := range entries {
		if systemd.Installed(entry.Name()) {
			continue
		}
		text, err := units.ReadFile(entry.Name())
		if err != nil {
			return wrote, err
		}
		text = bytes.ReplaceAll(text, []byte(packagedProgram), []byte(strconv.Quote(program)))
		if err := home.WritePublic(filepath.Join(systemd.LocalUnits, entry.Name()), text); err != nil {
			return wrote, err
		}
		wrote = true
	}
	return wrote, nil
}
