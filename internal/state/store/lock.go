package store

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"syscall"
	"time"

	"go.uber.org/zap"

	"nodeagent/internal/await"
	"nodeagent/internal/host/rootfs"
	"nodeagent/internal/plan"
)

// RunDir holds the locks and the status. Under --root there is no /run.
func RunDir(root rootfs.FS) string {
	if root.Live() {
		return plan.RunDir
	}
	return plan.StateDir
}

// MakeRunDir makes RunDir.
func MakeRunDir(root rootfs.FS) error {
	mode := fs.FileMode(0o700)
	if root.Live() {
		mode = 0o755 // node_exporter reads the metrics there
	}
	return root.MkdirAll(RunDir(root), mode)
}

// The lock files.
const (
	// changeLock is held by the one agent that may change the host.
	changeLock = "lock"
	// wantLock is held in shared mode by the commands that a user runs, and makes the daemon yield.
	wantLock = "want.lock"
	// writeLock covers only a transaction. The guard unit takes it, as the agent
	// that starts the guard is holding changeLock.
	writeLock = "write.lock"
	// daemonLock is held by the daemon for as long as it runs.
	daemonLock = "daemon.lock"
)

// ErrLocked says that another process has the lock.
var ErrLocked = errors.New("another nodeagent holds the lock")

// Lock is a held lock. The kernel frees it if the process dies.
type Lock []*os.File

// Release frees the lock.
func (l Lock) Release() {
	for _, f := range l {
		f.Close()
	}
}

func openLock(root rootfs.FS, name string) (*os.File, error) {
	if err := MakeRunDir(root); err != nil {
		return nil, err
	}
	path, err := root.Path(RunDir(root) + "/" + name)
	if err != nil {
		return nil, err
	}
	return os.OpenFile(path, os.O_RDWR|os.O_CREATE, 0o600)
}

func flock(root rootfs.FS, name string, how int) (Lock, error) {
	f, err := openLock(root, name)
	if err != nil {
		return nil, err
	}
	err = syscall.Flock(int(f.Fd()), how)
	if err == nil {
		return Lock{f}, nil
	}
	f.Close()
	if errors.Is(err, syscall.EWOULDBLOCK) {
		return nil, ErrLocked
	}
	return nil, err
}

// Acquire takes the lock for a command that a person runs. A daemon gives way to it.
func Acquire(ctx context.Context, root rootfs.FS, log *zap.Logger) (Lock, error) {
	lock, err := flock(root, wantLock, syscall.LOCK_SH)
	if err != nil {
		return nil, err
	}
	wait := await.Wait{Log: log, What: "another nodeagent to finish", Pace: await.Every(50 * time.Millisecond)}
	err = wait.Until(ctx, func(context.Context) error {
		change, err := flock(root, changeLock, syscall.LOCK_EX|syscall.LOCK_NB)
		switch {
		case errors.Is(err, ErrLocked):
			return await.NotYet("%w", err)
		case err != nil:
			return await.Stop(err)
		}
		lock = append(change, lock...)
		return nil
	})
	if err != nil {
		lock.Release()
		return nil, err
	}
	return lock, nil
}

// TryAcquire takes the lock for the daemon, or returns ErrLocked.
func TryAcquire(root rootfs.FS) (Lock, error) {
	if Wanted(root) {
		return nil, ErrLocked
	}
	return flock(root, changeLock, syscall.LOCK_EX|syscall.LOCK_NB)
}

// Wanted reports whether a user's command holds the lock or is waiting for it.
func Wanted(root rootfs.FS) bool {
	lock, err := flock(root, wantLock, syscall.LOCK_EX|syscall.LOCK_NB)
	lock.Release()
	return errors.Is(err, ErrLocked)
}

// AcquireWrite takes the lock that covers one transaction.
func AcquireWrite(root rootfs.FS) (Lock, error) { return flock(root, writeLock, syscall.LOCK_EX) }

// BecomeDaemon makes this process the only daemon, or returns ErrLocked. It uses a POSIX lock, because the kernel can
// report which process holds one.
func BecomeDaemon(root rootfs.FS) (Lock, error) {
	f, err := openLock(root, daemonLock)
	if err != nil {
		return nil, err
	}
	if err := syscall.FcntlFlock(f.Fd(), syscall.F_SETLK, &syscall.Flock_t{Type: syscall.F_WRLCK}); err != nil {
		f.Close()
		return nil, ErrLocked
	}
	return Lock{f}, nil
}

// Daemon returns the process ID of the running daemon, or 0. The daemon itself
// must not call it, as closing the file would free its lock.
func Daemon(root rootfs.FS) int {
	f, err := root.Open(RunDir(root) + "/" + daemonLock)
	if err != nil {
		return 0
	}
	defer f.Close()
	holder := syscall.Flock_t{Type: syscall.F_WRLCK}
	if err := syscall.FcntlFlock(f.Fd(), syscall.F_GETLK, &holder); err != nil || holder.Type == syscall.F_UNLCK {
		return 0
	}
	return max(int(holder.Pid), 0)
}
