package lab

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/kballard/go-shellquote"

	"nodeagent/test/fakecloud"
)

// What Keep makes in its directory.
const (
	DemoDocuments = "demo-cluster"
	DemoShell     = "demo-shell"
	DemoKubectl   = "demo-kubectl"
	DemoAgent     = "demo-nodeagent"

	masterDocument = "master.kube-env"
	nodeDocument   = "node.kube-env"
)

const exampleAddon = `# To deploy this, copy it to hello.yaml. To remove it again, delete hello.yaml.
# The demo has no registry. Its hosts have the image ` + BusyboxImage + `.
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: hello, namespace: default}
spec:
  selector: {matchLabels: {app: hello}}
  template:
    metadata: {labels: {app: hello}}
    spec:
      terminationGracePeriodSeconds: 1
      containers:
      - name: hello
        image: ` + BusyboxImage + `
        args: [-c, "echo hello from an add-on; exec sleep 1000000"]
`

// Keep starts the hosts' daemons, and fills dir with the cluster's documents and the scripts that reach it.
// Saving a document is then a live change. Closing the lab removes the files.
func (d *DemoCluster) Keep(dir string) error {
	documents := filepath.Join(dir, DemoDocuments)
	remove := func() (err error) {
		for _, name := range []string{DemoDocuments, DemoShell, DemoKubectl, DemoAgent} {
			err = errors.Join(err, os.RemoveAll(filepath.Join(dir, name)))
		}
		return err
	}
	d.onClose(remove)
	err := errors.Join(
		remove(),                      // a demo that was killed leaves its files
		os.MkdirAll(documents, 0o700), // the documents hold the cluster's keys
		writeFile(filepath.Join(documents, masterDocument), d.master.Metadata.Data().UserData),
		writeFile(filepath.Join(documents, nodeDocument), d.gce.Metadata.Data().UserData),
		writeFile(filepath.Join(documents, "addons/hello.yaml.example"), exampleAddon),
		d.writeScripts(dir),
	)
	for _, h := range d.Hosts() {
		_, startErr := h.Run("systemctl", "enable", "--now", "nodeagent")
		err = errors.Join(err, startErr)
	}
	if err != nil {
		return err
	}
	closed := make(chan struct{})
	d.onClose(func() error {
		close(closed)
		return nil
	})
	go followFiles(documents, closed, d.publish)
	return d.Until(3*time.Minute, "every daemon to report", func() error {
		_, err := d.master.Run("nodeagent", "fleet", "status")
		return err
	})
}

// shellScript checks the host's namespace, because another process may have its PID once the demo has ended.
const shellScript = `#!/bin/sh
# Runs a command, or else a shell, on a host of the demo cluster.
case ${1-} in
%s*) echo "usage: $0 %s [COMMAND...]" >&2; exit 2 ;;
esac
if [ "$(readlink "/proc/$pid/ns/mnt")" != "$namespace" ]; then
	echo "$0: cannot enter $1: run this as root, or start again with make demo-down and make demo KEEP=1" >&2
	exit 1
fi
shift
[ $# -gt 0 ] || set -- bash
exec env -i TERM="${TERM:-dumb}" %s nsenter -t "$pid" %s "$@"
`

func (d *DemoCluster) writeScripts(dir string) error {
	var cases, names []string
	for _, h := range d.Hosts() {
		namespace, err := os.Readlink(fmt.Sprintf("/proc/%d/ns/mnt", h.PID()))
		if err != nil {
			return err
		}
		cases = append(cases, fmt.Sprintf("%s) pid=%d namespace='%s' ;;\n", h.Name, h.PID(), namespace))
		names = append(names, h.Name)
	}
	const onMaster = "#!/bin/sh\nexec \"$(dirname \"$(readlink -f \"$0\")\")/" + DemoShell + "\" master %s \"$@\"\n"
	return errors.Join(
		writeFile(filepath.Join(dir, DemoShell), fmt.Sprintf(shellScript, strings.Join(cases, ""),
			strings.Join(names, "|"), shellquote.Join(commandEnv...), shellquote.Join(nsenterFlags...))),
		writeFile(filepath.Join(dir, DemoKubectl), fmt.Sprintf(onMaster, "kubectl")),
		writeFile(filepath.Join(dir, DemoAgent), fmt.Sprintf(onMaster, "nodeagent")),
	)
}

// followFiles calls publish with the documents and add-ons whenever they have changed, until closed is closed.
// An editor may save in several steps, so it waits until two readings in a row agree.
func followFiles(dir string, closed <-chan struct{}, publish func(map[string]string)) {
	var previous, published map[string]string
	for {
		select {
		case <-closed:
			return
		case <-time.After(250 * time.Millisecond):
		}
		files, err := readFiles(dir)
		if err == nil && maps.Equal(files, previous) && !maps.Equal(files, published) {
			publish(files)
			published = files
		}
		previous = files
	}
}

// readFiles returns the two documents and the add-ons, by their paths under dir.
// It leaves out editors' swap and backup files, and add-ons that are still empty.
func readFiles(dir string) (map[string]string, error) {
	files := map[string]string{}
	for _, name := range []string{masterDocument, nodeDocument} {
		text, err := os.ReadFile(filepath.Join(dir, name))
		if err != nil {
			return nil, err
		}
		files[name] = string(text)
	}
	entries, err := os.ReadDir(filepath.Join(dir, "addons"))
	if err != nil && !errors.Is(err, os.ErrNotExist) {
		return nil, err
	}
	for _, entry := range entries {
		isManifest := slices.Contains([]string{".yaml", ".yml", ".json"}, filepath.Ext(entry.Name()))
		if !isManifest || entry.IsDir() || strings.HasPrefix(entry.Name(), ".") {
			continue
		}
		name := "addons/" + entry.Name()
		text, err := os.ReadFile(filepath.Join(dir, name))
		if err != nil {
			return nil, err
		}
		if strings.TrimSpace(string(text)) != "" {
			files[name] = string(text)
		}
	}
	return files, nil
}

// publish does what a deployment pipeline would: it uploads the add-ons, and updates the instances' metadata.
// The master's document names each add-on with its hash, so that the master sees a change at once.
func (d *DemoCluster) publish(files map[string]string) {
	var urls []string
	for _, name := range slices.Sorted(maps.Keys(files)) {
		if base, ok := strings.CutPrefix(name, "addons/"); ok {
			d.bucket.Put(name, []byte(files[name]))
			urls = append(urls, fmt.Sprintf("'gs://%s/addons/%s#sha256=%x'",
				fakecloud.BucketName, url.PathEscape(base), sha256.Sum256([]byte(files[name]))))
		}
	}
	master := files[masterDocument]
	if len(urls) > 0 {
		master += "\nADDON_URLS+: [" + strings.Join(urls, ", ") + "]\n"
	}
	d.master.Metadata.SetUserData(master)
	d.gce.Metadata.SetUserData(files[nodeDocument])
	d.aws.Metadata.SetUserData(files[nodeDocument])
}
