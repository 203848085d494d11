package blackbox_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"nodeagent/test/fakecloud"
	"nodeagent/test/tools"
)

// recorder stands for a cloud's command. It keeps the arguments and the document of each launch.
const recorder = `#!/bin/sh
for word; do
	case $word in
	*/dev/stdin | *.kube-env | *.user-data)
		n=$(ls | grep -c '^doc')
		cat "/${word#*/}" >"doc$n"
		echo "$*" >"launch$n"
		;;
	describe-images) echo /dev/xvda ;;
	esac
done
`

func TestThePrintedCommandsLaunchWhatBoots(t *testing.T) {
	eachCloud(t, func(t *testing.T, cloud string) {
		s := onFiles(t, "")
		advice := s.run("cluster new --name orchard --master api.test --masters m1,m2,m3 "+
			"--cloud "+cloud+" --out "+s.dir+"/out", 0)
		data, _ := os.ReadFile(s.dir + "/out/node.user-data")
		s.writeAt(s.dir+"/out/node.user-data", string(data)+"\n") // as an editor may leave it
		script := exec.CommandContext(t.Context(), "sh", "-euc", tools.PrintedCommands(advice))
		script.Dir = s.dir
		script.Env = []string{"PATH=" + s.dir + ":" + os.Getenv("PATH"), "OS_AUTH_URL=https://keystone.test/v3"}
		for line := range strings.Lines(advice) { // the variables that it says are needed
			names, _, listed := strings.Cut(strings.TrimPrefix(line, "  "), "  ")
			if listed && names == strings.ToUpper(names) {
				for name := range strings.SplitSeq(names, ", ") {
					script.Env = append(script.Env, name+"=my-"+name)
				}
			}
		}
		for _, program := range []string{"gcloud", "aws", "openstack"} {
			s.must(os.WriteFile(s.dir+"/"+program, []byte(recorder), 0o755))
		}
		_, err := tools.Output(script)
		s.must(err)

		docs, _ := filepath.Glob(s.dir + "/doc*")
		if len(docs) != 4 {
			t.Fatalf("it launched %d VMs", len(docs))
		}
		for i, name := range []string{"m1", "m2", "m3", "orchard-node-1"} {
			doc, _ := os.ReadFile(docs[i])
			launch, _ := os.ReadFile(strings.Replace(docs[i], "/doc", "/launch", 1))
			s.contains(string(launch), map[string][]string{
				fakecloud.GCE:       {"--can-ip-forward", "--scopes", "--service-account", "--tags orchard"},
				fakecloud.AWS:       {"--iam-instance-profile", "kubernetes.io/cluster/orchard", "VolumeSize=50"},
				fakecloud.OpenStack: {"--security-group orchard", "--key-name"},
			}[cloud]...)
			vm := onCloud(t, cloud, string(doc))
			if cloud != fakecloud.AWS { // there a VM is named after its address
				vm.cloud.Update(func(d *fakecloud.Data) { d.Name = name })
			}
			vm.run("boot", 0)
			vm.contains(vm.read(kubeletUnit), "--cloud-provider=external")
			if i < 3 {
				vm.contains(vm.read("/etc/kubernetes/objects.yaml"), "--configure-cloud-routes=true")
				vm.contains(vm.read("/etc/systemd/system/etcd.service"), "--name=etcd-"+name)
			}
		}
	})
}
