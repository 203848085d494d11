package pillar

import (
	"cmp"
	"slices"
	"strings"

	"nodeagent/internal/metadata/cloud"
	"nodeagent/internal/metadata/clouds"
	"nodeagent/internal/plan"
)

// keys returns the pillar keys of all versions of configure-vm.sh.
func keys() []key { return slices.Concat(constantKeys(), conditionalKeys()) }

func constantKeys() []key {
	return []key{
		always("instance_prefix"),
		always("node_tags"),
		always("node_instance_prefix"),
		always("cluster_cidr", "CLUSTER_IP_RANGE"),
		always("allocate_node_cidrs"),
		always("non_masquerade_cidr"),
		always("service_cluster_ip_range"),
		always("enable_cluster_monitoring"),
		always("enable_cluster_logging"),
		always("enable_cluster_ui"),
		always("enable_node_problem_detector"),
		always("enable_l7_loadbalancing"),
		always("enable_node_logging"),
		always("enable_metadata_proxy", "ENABLE_METADATA_CONCEALMENT"),
		always("enable_metrics_server"),
		always("enable_pod_security_policy"),
		always("enable_rescheduler"),
		always("logging_destination"),
		always("elasticsearch_replicas", "ELASTICSEARCH_LOGGING_REPLICAS"),
		always("enable_cluster_dns"),
		always("cluster_dns_core_dns"),
		always("enable_cluster_registry"),
		always("dns_server", "DNS_SERVER_IP"),
		always("dns_domain"),
		always("enable_dns_horizontal_autoscaler"),
		always("admission_control"),
		always("network_provider"),
		always("prepull_e2e_images"),
		always("hairpin_mode"),
		always("softlockup_panic"),
		always("opencontrail_tag"),
		always("opencontrail_kubernetes_tag"),
		always("opencontrail_public_subnet"),
		always("network_policy_provider"),
		always("enable_manifest_url"),
		always("manifest_url"),
		always("manifest_url_header"),
		{"num_nodes", []string{"NUM_NODES"}, numNodes},
		always("e2e_storage_test_environment"),
		always("kube_uid"),
		always("initial_etcd_cluster"),
		always("initial_etcd_cluster_state"),
		{"ca_cert_bundle_path", nil, func(Input) (any, bool) { return plan.CABundle, true }},
		{"hostname", []string{"ETCD_HOSTNAME"}, hostname},
		always("enable_pod_priority"),
		always("enable_default_storage_class"),
		always("kube_proxy_daemonset"),
		{"etcd_over_ssl", etcdTLS, etcdOverSSL},
		always("etcd_quorum_read"),
		{"federations_domain_map",
			[]string{"FEDERATION", "FEDERATIONS_DOMAIN_MAP", "FEDERATION_NAME", "DNS_ZONE_NAME"}, federations},
	}
}

func conditionalKeys() []key {
	return []key{
		ifSet("storage_backend"),
		ifSet("storage_media_type"),
		ifSet("kube_apiserver_request_timeout_sec"),
		ifSet("etcd_liveness_probe_initial_delay", "ETCD_LIVENESS_PROBE_INITIAL_DELAY_SEC"),
		ifSet("kube_apiserver_liveness_probe_initial_delay", "KUBE_APISERVER_LIVENESS_PROBE_INITIAL_DELAY_SEC"),
		ifSet("etcd_compaction_interval_sec"),
		{"admission-control-config-file", nil, func(in Input) (any, bool) {
			needed := strings.Contains(in.Vars["ADMISSION_CONTROL"], "ImagePolicyWebhook")
			return "/etc/admission_controller.config", needed
		}},
		ifSet("kubelet_port"),
		ifSet("etcd_docker_tag", "ETCD_IMAGE"),
		ifSet("etcd_docker_repository"),
		ifSet("etcd_version"),
		ifSet("apiserver_test_args"),
		ifSet("api_server_test_log_level"),
		ifSet("kubelet_test_args"),
		ifSet("kubelet_test_log_level"),
		ifSet("docker_test_log_level"),
		ifSet("controller_manager_test_args"),
		ifSet("controller_manager_test_log_level"),
		ifSet("scheduler_test_args"),
		ifSet("scheduler_test_log_level"),
		ifSet("kubeproxy_test_args"),
		ifSet("kubeproxy_test_log_level"),
		{"cluster_registry_disk_type", nil, func(in Input) (any, bool) { return "gce", hasRegistry(in) }},
		{"cluster_registry_disk_size", []string{"CLUSTER_REGISTRY_DISK_SIZE"}, registrySize},
		when(hasRegistry, "cluster_registry_disk_name", "CLUSTER_REGISTRY_DISK"),
		ifSet("terminated_pod_gc_threshold"),
		ifSet("enable_custom_metrics"),
		ifSet("node_labels"),
		ifSet("non_master_node_labels"),
		ifSet("node_taints"),
		ifSet("eviction_hard"),
		when(hasAutoscaler, "enable_cluster_autoscaler"),
		when(hasAutoscaler, "autoscaler_mig_config"),
		when(hasAutoscaler, "autoscaler_expander_config"),
		ifSet("scheduling_algorithm_provider"),
		ifSet("enable_ip_aliases"),
		ifGiven("portal_net"),
		ifGiven("enable_node_monitoring"),
		ifGiven("dns_replicas"),
	}
}

func grains() []key {
	return []key{
		{"roles", nil, func(in Input) (any, bool) {
			if in.Master {
				return []string{"kubernetes-master"}, true
			}
			return []string{"kubernetes-pool"}, true
		}},
		{"cbr-cidr", nil, func(in Input) (any, bool) { return in.PodRange, in.PodRange != "" }},
		{"cloud", nil, func(in Input) (any, bool) { return string(in.Cloud), in.Cloud != cloud.None }},
		{"api_servers", []string{"API_SERVERS"}, func(in Input) (any, bool) {
			name := cmp.Or(in.Vars["API_SERVERS"], in.Vars["KUBERNETES_MASTER_NAME"])
			return name, name != ""
		}},
		{"hostname_override", nil, func(in Input) (any, bool) {
			name := in.Vars["HOSTNAME_OVERRIDE"]
			if clouds.Named(in.Cloud).SaltHostnameOverride && !in.Master {
				name = cmp.Or(name, in.Hostname)
			}
			return name, name != ""
		}},
		onMasters(ifSet("kubelet_api_servers", "KUBELET_APISERVER")),
		onMasters(ifSet("proxy_ssh_user")),
		onMasters(ifSet("master_extra_sans")),
		onMasters(ifSet("runtime_config")),
		onMasters(ifSet("kube_user")),
		onMasters(ifSet("minRequestTimeout", "KUBE_APISERVER_REQUEST_TIMEOUT")),
		{"docker_opts", []string{"DOCKER_OPTS", "EXTRA_DOCKER_OPTS"}, dockerOptions},
		ifSet("docker_root"),
		ifSet("kubelet_root"),
		ifSet("feature_gates"),
	}
}

func onMasters(k key) key {
	return key{k.name, k.reads, func(in Input) (any, bool) {
		value, ok := k.value(in)
		return value, ok && in.Master
	}}
}

func dockerOptions(in Input) (any, bool) {
	parts := []string{in.Vars["DOCKER_OPTS"], in.Vars["EXTRA_DOCKER_OPTS"]}
	if in.has("DOCKER_REGISTRY_MIRROR_URL") {
		parts = append(parts, "--registry-mirror="+in.Vars["DOCKER_REGISTRY_MIRROR_URL"])
	}
	options := strings.Join(slices.DeleteFunc(parts, func(s string) bool { return s == "" }), " ")
	return options, options != ""
}
