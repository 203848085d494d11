// Command demo boots a cluster in the lab, shows it working, and removes it.
//
//	demo        show, and clean up
//	demo keep   show, and leave the cluster up
//	demo down   remove a cluster that was left up
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"syscall"
	"time"

	"nodeagent/test/lab"
)

// The files of a cluster that is kept. Its holder has a lock on the first.
const (
	holderFile  = "bin/demo.lock"
	kubectlFile = "bin/demo-kubectl"
)

func main() {
	lab.Init()
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE) // a closed pipe must not skip the clean-up
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	err := errors.New("the demo needs root")
	if os.Geteuid() == 0 {
		switch append(os.Args, "")[1] {
		case "keep":
			err = keep(ctx)
		case "hold":
			err = show(ctx, hold)
		case "down":
			err = down()
		default:
			err = show(ctx, func(context.Context, *lab.Host) error { return nil })
		}
	}
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "demo:", err)
		os.Exit(1)
	}
}

func show(ctx context.Context, then func(context.Context, *lab.Host) error) (err error) {
	fmt.Println("Baking the image. The first time, that takes a few minutes.")
	image, err := lab.Bake(ctx)
	if err != nil {
		return err
	}
	defer image.Close()
	l, err := lab.New(ctx, image)
	if err != nil {
		return err
	}
	defer func() {
		err = errors.Join(err, l.Close())
		if ctx.Err() == nil || err != nil {
			fmt.Println("Cleaned up.")
		}
	}()
	master, err := l.Demo(os.Stdout)
	if err != nil {
		return err
	}
	return then(ctx, master)
}

// keep runs the demo in a process that outlives this one, and relays its output.
func keep(ctx context.Context) error {
	if holder() != 0 {
		return errors.New("a cluster is up already; make demo-down removes it")
	}
	r, w, err := os.Pipe()
	if err != nil {
		return err
	}
	child := exec.Command(os.Args[0], "hold")
	child.Stdout, child.Stderr, child.SysProcAttr = w, w, &syscall.SysProcAttr{Setsid: true}
	if err := errors.Join(child.Start(), w.Close()); err != nil {
		return err
	}
	defer context.AfterFunc(ctx, func() { _ = child.Process.Signal(syscall.SIGTERM) })()
	if _, err := io.Copy(os.Stdout, r); err != nil || holder() != 0 {
		return err
	}
	return child.Wait()
}

func hold(ctx context.Context, master *lab.Host) error {
	lock, err := os.Create(holderFile)
	if err != nil {
		return err
	}
	defer os.Remove(kubectlFile)
	script := fmt.Sprintf(`#!/bin/sh
exec nsenter -t %d -a /usr/local/bin/kubectl --kubeconfig /etc/kubernetes/admin.kubeconfig "$@"
`, master.PID())
	lockErr := syscall.FcntlFlock(lock.Fd(), syscall.F_SETLK, &syscall.Flock_t{Type: syscall.F_WRLCK})
	if err := errors.Join(lockErr, os.WriteFile(kubectlFile, []byte(script), 0o755)); err != nil {
		return err
	}
	held = lock
	kubectl, _ := filepath.Abs(kubectlFile)
	fmt.Printf(`
The cluster stays up.
  use it:     %s get pods -o wide
  log in:     nsenter -t %d -a bash
  remove it:  make demo-down
`, kubectl, master.PID())
	os.Stdout.Close()
	os.Stderr.Close()
	<-ctx.Done()
	return nil
}

// held stays open, and so locked, until the clean-up is over and the process ends.
var held *os.File

// holder returns the process that keeps a cluster up, or 0.
func holder() int {
	lock, err := os.Open(holderFile)
	if err != nil || held != nil {
		return 0
	}
	defer lock.Close()
	info := syscall.Flock_t{Type: syscall.F_WRLCK}
	if syscall.FcntlFlock(lock.Fd(), syscall.F_GETLK, &info) != nil || info.Type == syscall.F_UNLCK {
		return 0
	}
	return int(info.Pid)
}

func down() error {
	pid := holder()
	if pid <= 0 {
		fmt.Println("No demo cluster is up.")
		return nil
	}
	if err := syscall.Kill(pid, syscall.SIGTERM); err != nil {
		return err
	}
	for holder() != 0 {
		time.Sleep(100 * time.Millisecond)
	}
	fmt.Println("Cleaned up.")
	return nil
}
