package machine

import (
	"fmt"
	"os"
	"syscall"
	"time"
)

// Console writes a line to the serial console, if there is one.
func Console(line string) {
	console, err := os.OpenFile("/dev/console", os.O_WRONLY|os.O_APPEND|syscall.O_NOCTTY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return
	}
	defer console.Close()
	_ = console.SetWriteDeadline(time.Now().Add(time.Second)) // a stalled serial port must not hold up the agent
	fmt.Fprintln(console, line)
}
