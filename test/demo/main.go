// Command demo boots a cluster in the lab, shows it working, and removes it.
//
//	demo        show, and clean up
//	demo keep   show, and leave the cluster up with its daemons running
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
	"syscall"
	"time"

	"nodeagent/test/lab"
	"nodeagent/test/tools"
)

// holderFile is locked by the process that keeps a cluster up.
const holderFile = "bin/demo.lock"

const whatToTry = `
The cluster stays up, and each host runs the daemon. Saving a file in bin/demo-cluster is a live change.
Run these commands as root.

Look around:
  bin/demo-kubectl get pods -A -o wide
  bin/demo-nodeagent fleet status
  bin/demo-shell node-aws nodeagent status     # hosts: master, node-gce, node-aws; no command gives a shell

Roll out a change. One node takes it first, and the other follows after a soak of 20 seconds:
  echo 'MAX_PODS: 50' >>bin/demo-cluster/node.kube-env
  bin/demo-nodeagent fleet status --watch

Break the kubelet. The first node rolls back, and the rollout halts until you remove the line:
  echo 'KUBELET_CONFIG: {podLogsDir: /proc/bogus}' >>bin/demo-cluster/node.kube-env
  bin/demo-nodeagent fleet status --watch
  sed -i /bogus/d bin/demo-cluster/node.kube-env

Deploy an add-on. Deleting the file removes it again:
  cp bin/demo-cluster/addons/hello.yaml.example bin/demo-cluster/addons/hello.yaml
  bin/demo-kubectl get pods -l app=hello --watch

Restore a backup:
  snapshot=$(bin/demo-shell master nodeagent backup)
  bin/demo-kubectl delete service server
  bin/demo-shell master nodeagent restore --yes "$snapshot"
  bin/demo-kubectl get service server

Remove the cluster, and bin/demo-cluster with it:
  make demo-down
`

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
			err = show(ctx, func(context.Context, *lab.DemoCluster) error { return nil })
		}
	}
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "demo:", err)
		os.Exit(1)
	}
}

func show(ctx context.Context, then func(context.Context, *lab.DemoCluster) error) (err error) {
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
	cluster, err := l.Demo(os.Stdout)
	if err != nil {
		return err
	}
	return then(ctx, cluster)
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

func hold(ctx context.Context, cluster *lab.DemoCluster) error {
	lock, err := os.Create(holderFile)
	if err != nil {
		return err
	}
	if err := syscall.FcntlFlock(lock.Fd(), syscall.F_SETLK, &syscall.Flock_t{Type: syscall.F_WRLCK}); err != nil {
		return fmt.Errorf("another demo is up; make demo-down removes it: %w", err)
	}
	held = lock
	fmt.Println("Starting the daemons.")
	if err := cluster.Keep("bin"); err != nil {
		return err
	}
	if user := os.Getenv("SUDO_UID"); user != "" { // so that the user's own editor can save the documents
		if _, err := tools.Run(ctx, "chown", "-R", user, "bin/"+lab.DemoDocuments); err != nil {
			return err
		}
	}
	fmt.Print(whatToTry)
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
