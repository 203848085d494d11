package daemon

import (
	"fmt"
	"os"
	"runtime/debug"
	"strings"

	"golang.org/x/sys/unix"
)

// shrink gives back the memory that a job used: its heap, and the pages of the
// program itself, few of which the idle loop needs. The kernel reads those again on demand.
func shrink() {
	debug.FreeOSMemory()
	program, _ := os.Executable() // without these two the pages stay
	maps, _ := os.ReadFile("/proc/self/maps")
	for line := range strings.Lines(string(maps)) {
		var start, end uintptr
		if _, err := fmt.Sscanf(line, "%x-%x r", &start, &end); err == nil && strings.HasSuffix(line, " "+program+"\n") {
			_, _, _ = unix.Syscall(unix.SYS_MADVISE, start, end-start, unix.MADV_PAGEOUT) // it is only advice
		}
	}
}
