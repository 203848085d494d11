package tools

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"time"

	"nodeagent/internal/pki"
)

// Judge has a release's real programs read configuration files. Each is stopped before it acts on one.
type Judge struct {
	// Bin holds the programs, and Work is scratch space.
	Bin, Work string
}

// Run returns all that a program says.
func (j Judge) Run(ctx context.Context, program string, args ...string) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	out, err := exec.CommandContext(ctx, filepath.Join(j.Bin, program), args...).CombinedOutput()
	return string(out), err
}

func (j Judge) read(ctx context.Context, program, flag string, config []byte, args ...string) string {
	file := filepath.Join(j.Work, program+".yaml")
	if err := os.WriteFile(file, config, 0o600); err != nil {
		return err.Error()
	}
	said, _ := j.Run(ctx, program, append(args, flag+"="+file)...) // its words tell how far it came
	return said
}

// KubeletPassed is in what a kubelet says once it has validated its file: it can open none of those it needs.
const KubeletPassed = "not a directory"

// Kubelet returns what one says of a file.
func (j Judge) Kubelet(ctx context.Context, config []byte) string {
	return j.read(ctx, "kubelet", "--config", config, "--cert-dir=/dev/null/none", "--lock-file=/dev/null/none",
		"--client-ca-file=/dev/null/none")
}

// ProxyPassed is in what kube-proxy says once it has validated its file.
const ProxyPassed = "Wrote configuration"

// Proxy returns what kube-proxy says of a file.
func (j Judge) Proxy(ctx context.Context, config []byte) string {
	return j.read(ctx, "kube-proxy", "--config", config, "--write-config-to="+filepath.Join(j.Work, "written"))
}

// Scheduler returns what one says of a file.
func (j Judge) Scheduler(ctx context.Context, config []byte) string {
	return j.read(ctx, "kube-scheduler", "--config", config, "--master=https://127.0.0.1:1", "--secure-port=0",
		"--write-config-to="+filepath.Join(j.Work, "written"))
}

// Authentication returns what an API server says of an AuthenticationConfiguration that it is bound to refuse.
func (j Judge) Authentication(ctx context.Context, config []byte) string {
	ca, err := pki.NewCA("judge", time.Now())
	key := filepath.Join(j.Work, "key")
	if err == nil {
		err = os.WriteFile(key, ca.Key.PEM, 0o600)
	}
	if err != nil {
		return err.Error()
	}
	return j.read(ctx, "kube-apiserver", "--authentication-config", config, "--etcd-servers=http://127.0.0.1:1",
		"--bind-address=127.0.0.1", "--advertise-address=192.0.2.1", "--secure-port=26443", "--cert-dir="+j.Work,
		"--service-account-issuer=judge", "--service-account-key-file="+key, "--service-account-signing-key-file="+key)
}

// CgroupV1 reports whether this machine has that, which a kubelet's verdict goes by.
func CgroupV1() bool {
	_, err := os.Stat("/sys/fs/cgroup/cgroup.controllers")
	return err != nil
}
