package blackbox_test

import (
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"nodeagent/test/samples"
)

// faults are the values that configure-vm.sh got wrong, with the right ones.
var faults = map[string]map[string]any{
	"2015-03-gce-node-awkward": {
		"enable_node_logging": "off", "logging_destination": "", "elasticsearch_replicas": "1.50",
		"enable_cluster_dns": "true", "dns_replicas": "010", "admission_control": "LimitRanger,\nResourceQuota\n",
	},
	"2015-11-gce-master-oldnames": {
		"network_provider": "it's", "num_nodes": 5.0, "service_cluster_ip_range": "10.32.0.0/16",
	},
}

// Each era holds a kube-env and what configure-vm.sh of that time made of it.
func TestParityWithEachEra(t *testing.T) {
	eras, _ := filepath.Glob("testdata/eras/*")
	if len(eras) == 0 {
		t.Fatal("no cases")
	}
	for _, dir := range eras {
		t.Run(filepath.Base(dir), func(t *testing.T) {
			t.Parallel()
			s := onFiles(t, "")
			cloud := strings.Split(filepath.Base(dir), "-")[2]
			s.run("boot --only params --cloud "+cloud+" --metadata-dir "+dir, 0)
			original, err := os.ReadFile(dir + "/cluster-params.sls")
			s.must(err)
			s.write("/original.sls", strings.ReplaceAll(string(original), "'it's'", "x")) // which is not even YAML
			got := s.python("yaml.safe_load", s.root+pillarPath)
			for key, want := range s.python("yaml.safe_load", s.root+"/original.sls") {
				if right, ok := faults[filepath.Base(dir)][key]; ok {
					want = right
				}
				if value, ok := got[key]; !ok || value != want {
					t.Errorf("%s is %#v, not %#v", key, value, want)
				}
			}
			grains := s.python("yaml.safe_load", s.root+grainsPath)["grains"].(map[string]any)
			theirs := s.python("yaml.safe_load", dir+"/grains.conf")["grains"].(map[string]any)
			for _, key := range []string{
				"roles", "cloud", "hostname_override", "feature_gates", "runtime_config", "minRequestTimeout",
				"kubelet_api_servers",
			} {
				if !reflect.DeepEqual(grains[key], theirs[key]) {
					t.Errorf("the grain %s is %#v, not %#v", key, grains[key], theirs[key])
				}
			}
			if len(s.files()) != 6 { // the three of the step, and the test's own
				t.Errorf("--only params wrote other files: %v", s.files())
			}
		})
	}
}

func TestOldNames(t *testing.T) {
	for _, c := range []struct{ line, key, successor string }{
		{"NUM_MINIONS: 010", "num_nodes: 10\n", "NUM_NODES"},
		{"PORTAL_NET: 10.0.0.0/16", "service_cluster_ip_range: '10.0.0.0/16'", "SERVICE_CLUSTER_IP_RANGE"},
		{"KUBE_GCE_CLUSTER_CLASS_B: 10.240", "cluster_cidr: '10.240.0.0/16'", "CLUSTER_IP_RANGE"},
		{"KUBE_UUID: abc", "kube_uid: 'abc'", "KUBE_UID"},
		{"POLICY_PROVIDER: calico", "network_policy_provider: 'calico'", "NETWORK_POLICY_PROVIDER"},
		{"ENABLE_NODE_AUTOSCALER: true", "autoscaler_mig_config: ''", "ENABLE_CLUSTER_AUTOSCALER"},
		{"TEST_ETCD_VERSION: 3.0", "etcd_version: '3.0'", "ETCD_VERSION"},
		{"ENABLE_METADATA_PROXY: true", "enable_metadata_proxy: 'true'", "ENABLE_METADATA_CONCEALMENT"},
		{"KUBERNETES_MASTER_IP: 10.1.1.1", "api_servers: '10.1.1.1'", "KUBERNETES_MASTER_NAME"},
		{"MINION_IP_RANGE: 10.1.0.0/24", "cbr-cidr: '10.1.0.0/24'", "NODE_IP_RANGE"},
		{"NUM_MINIONS: 1\nNUM_NODES: 2", "num_nodes: 2\n", "NUM_NODES"},
	} {
		s := onFiles(t, "KUBERNETES_MASTER: no\nALLOCATE_NODE_CIDRS: yes\n"+c.line)
		p := s.start("boot --only params")
		p.ends(0, c.successor)
		s.contains(s.read(pillarPath)+s.read(grainsPath), c.key)
		if strings.Count(p.log(), " warn ") != 1 {
			t.Errorf("%s must draw one warning:\n%s", c.line, p.log())
		}
	}
}

func TestComputedKeys(t *testing.T) {
	const registry = "ENABLE_CLUSTER_REGISTRY: true\nCLUSTER_REGISTRY_DISK: d\nCLUSTER_REGISTRY_DISK_SIZE: "
	for lines, want := range map[string]string{
		registry + "512MiB": "size: '512Mi'", registry + "5B": "size: '5'",
		registry + "10G": "size: '10Gi'", registry + "10Gi": "size: '10Gi'",
		"FEDERATION: true\nFEDERATION_NAME: f\nDNS_ZONE_NAME: z": "federations_domain_map: '- --federations=f=z'",

		"ETCD_CA_KEY: a\nETCD_CA_CERT: b\nETCD_PEER_KEY: c\nETCD_PEER_CERT: d": "etcd_over_ssl: 'true'",
		"ETCD_HOSTNAME: other": "hostname: 'other'", "A_B: c": "num_nodes: null",
	} {
		s := onFiles(t, "KUBERNETES_MASTER: true\n"+lines)
		s.run("boot --only params", 0)
		s.contains(s.read(pillarPath), want)
		s.lacks(s.read(pillarPath), "portal_net", "dns_replicas", "node_labels")
	}
}

// Salt's reader and a TOML reader get back each string exactly.
func TestTextStaysText(t *testing.T) {
	texts := samples.Strings(2, 600)
	keys := strings.Fields(`instance_prefix node_tags logging_destination dns_domain admission_control hairpin_mode
		manifest_url kube_uid opencontrail_tag enable_cluster_ui softlockup_panic enable_rescheduler
		prepull_e2e_images enable_pod_priority enable_metrics_server`)
	for ; len(texts) >= len(keys); texts = texts[len(keys):] {
		doc := map[string]string{"KUBERNETES_MASTER": "true"}
		for i, key := range keys {
			doc[strings.ToUpper(key)] = texts[i]
		}
		s := onFiles(t, asJSON(doc))
		s.run("boot --only params", 0)
		got := s.python("yaml.safe_load", s.root+pillarPath)
		for i, key := range keys {
			if got[key] != texts[i] {
				t.Fatalf("%q came back from the pillar as %q", texts[i], got[key])
			}
		}
		s.contains(s.read(pillarPath)[:7], "#!yaml\n")
	}

	table := map[string]any{}
	for _, text := range samples.Strings(3, 600) {
		table[text] = text
	}
	s := onFiles(t, "")
	s.write("/etc/nodeagent/kube-env.d/base.yaml", nodeDoc)
	s.setDoc(asJSON(map[string]any{
		"CONTAINERD_CONFIG": map[string]any{"timeouts": table}, "KUBELET_CONFIG": map[string]any{"qosReserved": table},
	}))
	s.run("boot", 0)
	got := s.python("tomllib.load", s.root+"/etc/containerd/config.toml")["timeouts"]
	if !reflect.DeepEqual(got, table) {
		t.Error("strings changed in containerd's TOML")
	}
	if got := s.python("yaml.safe_load", s.root+kubeletPath)["qosReserved"]; !reflect.DeepEqual(got, table) {
		t.Error("strings changed in the kubelet's YAML")
	}
}
