package vm

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"strings"
	"time"
)

// guestAgent is a connection to qemu's agent in the guest.
type guestAgent struct {
	net.Conn
	replies *bufio.Reader
}

func (g guestAgent) send(command string, arguments map[string]any) error {
	return json.NewEncoder(g).Encode(map[string]any{"execute": command, "arguments": arguments})
}

func (g guestAgent) call(command string, arguments map[string]any, result any) error {
	if err := errors.Join(g.SetDeadline(time.Now().Add(2*time.Minute)), g.send(command, arguments)); err != nil {
		return err
	}
	line, err := g.replies.ReadBytes('\n')
	if err != nil {
		return err
	}
	var reply struct {
		Return json.RawMessage
		Error  *struct{ Desc string }
	}
	if err := json.Unmarshal(line, &reply); err != nil {
		return err
	}
	if reply.Error != nil {
		return errors.New(reply.Error.Desc)
	}
	return json.Unmarshal(reply.Return, result)
}

// sync skips the replies to earlier connections, which a serial port keeps.
func (g guestAgent) sync() error {
	id := rand.Int32()
	err := errors.Join(g.SetDeadline(time.Now().Add(time.Minute)), g.send("guest-sync", map[string]any{"id": id}))
	for line := ""; err == nil && !strings.Contains(line, fmt.Sprint(id)); {
		line, err = g.replies.ReadString('\n')
	}
	return err
}

// Shell runs a script in the guest, and returns its output without the last line's end.
func (v *VM) Shell(script string) (string, error) {
	conn, err := net.Dial("unix", v.dir+"/agent")
	if err != nil {
		return "", err
	}
	defer conn.Close()
	g := guestAgent{conn, bufio.NewReader(conn)}
	if err := g.sync(); err != nil {
		return "", fmt.Errorf("the guest does not answer: %w", err)
	}
	var process struct {
		PID, ExitCode, Signal int
		Exited                bool
		Out                   []byte `json:"out-data"`
		Err                   []byte `json:"err-data"`
	}
	err = g.call("guest-exec", map[string]any{
		"path": "/usr/bin/timeout", "arg": []string{"20m", "sh", "-ec", script}, "capture-output": true,
		"env": []string{
			"PATH=/usr/local/bin:/usr/sbin:/usr/bin", "HOME=/root", "KUBECONFIG=/etc/kubernetes/admin.kubeconfig",
			metadataVariable,
		},
	}, &process)
	for err == nil && !process.Exited {
		time.Sleep(200 * time.Millisecond)
		err = g.call("guest-exec-status", map[string]any{"pid": process.PID}, &process)
	}
	if err == nil && process.ExitCode+process.Signal != 0 {
		err = fmt.Errorf("%s: status %d, signal %d\n%s%s", script, process.ExitCode, process.Signal,
			process.Out, process.Err)
	}
	return strings.TrimSuffix(string(process.Out), "\n"), err
}
