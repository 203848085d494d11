package facts

import (
	"bytes"
	"context"
	"debug/elf"
	"os"
	"strings"
	"sync"
	"time"

	"nodeagent/internal/config/kube"
	"nodeagent/internal/host/command"
	"nodeagent/internal/host/rootfs"
)

// Versions finds a kubelet's version, once for as long as the file stays the
// same. Its zero value is ready for use.
type Versions struct {
	mu      sync.Mutex
	file    rootfs.Stamp
	version kube.Version
}

// Of returns the version of a Kubernetes binary.
func (v *Versions) Of(ctx context.Context, program string) (kube.Version, error) {
	v.mu.Lock()
	defer v.mu.Unlock()
	info, err := os.Stat(program)
	if err != nil {
		return kube.Version{}, err
	}
	file := rootfs.StampOf(info)
	if file == v.file {
		return v.version, nil
	}
	version, ok := Stamped(program)
	if !ok {
		version, err = ask(ctx, program)
		if err != nil {
			return version, err
		}
	}
	v.file, v.version = file, version
	return version, nil
}

// Stamped reads the version string that the linker stored in the binary's constants. That is about 50 times faster than
// running the binary. Unlike a string from the source, the linker's string has a zero byte on each side. Stamped fails
// if it finds two different versions.
func Stamped(program string) (version kube.Version, ok bool) {
	file, err := elf.Open(program)
	if err != nil {
		return version, false
	}
	defer file.Close()
	constants := file.Section(".rodata")
	if constants == nil {
		return version, false
	}
	const longest = 128
	window := make([]byte, 256<<10)
	for at := int64(0); at < int64(constants.Size); at += int64(len(window) - longest) {
		n, _ := constants.ReadAt(window, at) // the last read is short
		for rest := window[:n]; ; rest = rest[1:] {
			i := bytes.Index(rest, []byte("v1."))
			if i < 0 {
				break
			}
			alone := i > 0 && rest[i-1] == 0
			rest = rest[i:]
			text, _, ends := bytes.Cut(rest[:min(len(rest), longest-1)], []byte{0})
			if !alone || !ends {
				continue
			}
			if found, err := kube.ParseVersion(string(text)); err == nil {
				if ok && found != version {
					return version, false
				}
				version, ok = found, true
			}
		}
	}
	return version, ok
}

func ask(ctx context.Context, program string) (kube.Version, error) {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	out, err := command.Run(ctx, program, "--version")
	if err != nil {
		return kube.Version{}, err
	}
	return kube.ParseVersion(strings.TrimPrefix(out, "Kubernetes "))
}
