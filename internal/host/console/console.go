// Package console writes to the serial console, which a cloud shows even when nobody can log in to the VM.
package console

import (
	"fmt"
	"os"
	"syscall"
	"time"
)

// Write writes a line to the serial console, if there is one.
func Write(line string) { write("/dev/console", line) }

func write(device, line string) {
	console, err := os.OpenFile(device, os.O_WRONLY|os.O_APPEND|syscall.O_NOCTTY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return
	}
	defer console.Close()
	_ = console.SetWriteDeadline(time.Now().Add(time.Second)) // a stalled serial port must not hold up the agent
	fmt.Fprintln(console, line)
}
