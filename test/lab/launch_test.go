package lab_test

import (
	"encoding/base64"
	"os"
	"strings"
	"testing"

	"nodeagent/test/fakecloud"
	"nodeagent/test/lab"
)

func (w *world) example(name string) string {
	text, err := os.ReadFile("../../packaging/" + name)
	w.must(err)
	return string(text)
}

// startupScripts is ordered as the unit that runs a startup-script on GCE.
const startupScripts = `[Unit]
Wants=network-online.target
After=network-online.target
[Service]
Type=oneshot
RemainAfterExit=yes
ExecStart=/usr/local/sbin/configure-vm.sh
[Install]
WantedBy=multi-user.target
`

// relaunch prepares a host that has so far run nothing, and boots it with its launcher.
func (w *world) relaunch(h *lab.Host, script string) {
	w.sh(h, script)
	w.must(h.Reboot())
}

func (w *world) withCloudInit(name, userData string) *lab.Host {
	h := w.launch(lab.Spec{Name: name, Cloud: fakecloud.OpenStack, UserData: userData})
	w.must(h.EnableCloudInit())
	w.relaunch(h, "systemctl enable nodeagent")
	return h
}

// settled checks that a host's boot has ended, with no job left waiting or dropped.
func (w *world) settled(h *lab.Host, units ...string) {
	w.t.Helper()
	w.eventually(h, "systemctl is-system-running || systemctl --failed", "running")
	w.equal("the jobs on "+h.Name, w.sh(h, "systemctl list-jobs --no-legend"), "")
	for _, unit := range units {
		w.equal(unit+" on "+h.Name, w.sh(h, "systemctl is-active "+unit+" || true"), "active")
	}
	w.eventually(h, "nodeagent status --json", `"node": "ready"`) // the Node's own status may be from before a reboot
}

func TestLaunchers(t *testing.T) {
	w := newWorld(t)
	// The unit alone. The master does not go through Boot.
	w.master = w.up(lab.Spec{Name: "master", UserData: w.docs.Master, Daemon: true})
	w.sh(w.master,
		"cmp /usr/lib/systemd/system/nodeagent.service /dev/stdin <<'END'\n"+w.example("nodeagent.service")+"END")

	multipart := w.withCloudInit("multipart",
		strings.Replace(w.example("cloud-init/multipart.mime"), "# KUBE_ENV\n", w.docs.Node, 1))
	files := w.withCloudInit("files", strings.Replace(w.example("cloud-init/write-files.yaml"), "KUBE_ENV_BASE64",
		base64.StdEncoding.EncodeToString([]byte(w.docs.Node)), 1))
	script := w.launch(lab.Spec{Name: "script", UserData: w.docs.Node, Files: map[string]string{
		"/usr/local/sbin/configure-vm.sh":             w.example("gce/configure-vm.sh"),
		"/etc/systemd/system/startup-scripts.service": startupScripts,
	}})
	w.relaunch(script, "systemctl enable startup-scripts")

	for _, h := range []*lab.Host{multipart, files} {
		w.settled(h, "cloud-final", "nodeagent")
		w.contains(w.sh(h, "cloud-init status --long"), "status: done", "DataSourceConfigDrive")
		w.contains(w.sh(h, "cat /var/log/cloud-init-output.log"), "info done")
		w.healthy(h, generation(1))
		grep := "grep -lF -e " + value(w.docs.Node, "BOOTSTRAP_TOKEN") + " /var/log/cloud-init*.log"
		w.equal("logs that hold the token", w.sh(h, grep+" || true"), "")
	}
	w.equal("the kube-env's mode", w.sh(files, "stat -c %a /etc/nodeagent/kube-env"), "600")
	w.settled(script, "startup-scripts")
	w.equal("the daemon, which this image does not enable",
		w.sh(script, "systemctl is-active nodeagent || true"), "inactive")
	w.sh(script, "/usr/local/sbin/configure-vm.sh --push")

	// From the second boot on, the agent's units are part of the boot's own transaction, beside the daemon's.
	w.sh(script, "systemctl enable nodeagent")
	w.must(script.Reboot())
	w.must(multipart.Reboot())
	w.settled(script, "startup-scripts", "nodeagent", "kubelet")
	w.settled(multipart, "cloud-final", "nodeagent", "kubelet")

	w.must(w.master.Write("/etc/systemd/system/startup-scripts.service", startupScripts))
	w.must(w.master.Write("/usr/local/sbin/configure-vm.sh", w.example("gce/configure-vm.sh")))
	w.sh(w.master, `systemctl --no-reload enable startup-scripts
		systemctl --no-reload add-wants multi-user.target cloud-init.target`)
	const verify = "systemd-analyze verify --man=no multi-user.target nodeagent.service cloud-final.service " +
		"2>&1 || true"
	w.equal("systemd-analyze verify", w.sh(w.master, verify), "")
	w.must(w.master.Write("/etc/systemd/system/nodeagent.service.d/late.conf", "[Unit]\nAfter=cloud-final.service\n"))
	w.contains(w.sh(w.master, verify), "ordering cycle") // so it would have found one
}
