package lab

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"strings"

	"golang.org/x/sys/unix"

	"nodeagent/test/tools"
)

// netns is a network namespace that only this file descriptor keeps alive, so
// that none is left behind however the process ends.
type netns struct{ *os.File }

// elsewhere runs do on a thread that enter has moved to another network
// namespace, and then moves the thread back. It must not simply end, since the
// hosts that it has started would be killed with it.
func elsewhere(enter, do func() error) error {
	runtime.LockOSThread()
	home, err := os.Open("/proc/thread-self/ns/net")
	if err == nil {
		defer home.Close()
		err = enter()
	}
	if err == nil {
		err = do()
		if back := unix.Setns(int(home.Fd()), unix.CLONE_NEWNET); back != nil {
			panic(back)
		}
	}
	runtime.UnlockOSThread()
	return err
}

func newNetns() (*netns, error) {
	var n netns
	err := elsewhere(func() error { return unix.Unshare(unix.CLONE_NEWNET) }, func() (err error) {
		n.File, err = os.Open("/proc/thread-self/ns/net")
		return err
	})
	return &n, err
}

// do runs a function in the namespace. Its sockets and children stay there.
func (n *netns) do(f func() error) error {
	return elsewhere(func() error { return unix.Setns(int(n.Fd()), unix.CLONE_NEWNET) }, f)
}

func (n *netns) path() string { return fmt.Sprintf("/proc/%d/fd/%d", os.Getpid(), n.Fd()) }

func (n *netns) ip(commands ...string) error {
	if n == nil {
		return errors.New("no network namespace")
	}
	return n.do(func() error {
		batch := exec.Command("ip", "-batch", "-")
		batch.Stdin = strings.NewReader(strings.Join(commands, "\n") + "\n")
		_, err := tools.Output(batch)
		return err
	})
}
