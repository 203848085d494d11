package kube

import (
	"fmt"
	"strings"

	"nodeagent/internal/text/tree"
)

// flagFields maps a flag to its field, where the two are not spelled alike.
// Given a file, kube-proxy and the scheduler ignore these flags altogether.
var flagFields = map[Schema]map[string]string{
	KubeletSchema: {
		"anonymous-auth":               "authentication.anonymous.enabled",
		"authentication-token-webhook": "authentication.webhook.enabled",
		"authorization-mode":           "authorization.mode",
		"manifest-url":                 "staticPodURL",
		"pod-manifest-path":            "staticPodPath",
		"registry-qps":                 "registryPullQPS",
		"event-qps":                    "eventRecordQPS",
		"rotate-server-certificates":   "serverTLSBootstrap",
	},
	ProxySchema: {
		"conntrack-max-per-core":            "conntrack.maxPerCore",
		"conntrack-min":                     "conntrack.min",
		"conntrack-tcp-be-liberal":          "conntrack.tcpBeLiberal",
		"conntrack-tcp-timeout-close-wait":  "conntrack.tcpCloseWaitTimeout",
		"conntrack-tcp-timeout-established": "conntrack.tcpEstablishedTimeout",
		"conntrack-udp-timeout":             "conntrack.udpTimeout",
		"conntrack-udp-timeout-stream":      "conntrack.udpStreamTimeout",
		"iptables-localhost-nodeports":      "iptables.localhostNodePorts",
		"iptables-masquerade-bit":           "iptables.masqueradeBit",
		"iptables-min-sync-period":          "iptables.minSyncPeriod",
		"iptables-sync-period":              "iptables.syncPeriod",
		"ipvs-exclude-cidrs":                "ipvs.excludeCIDRs",
		"ipvs-min-sync-period":              "ipvs.minSyncPeriod",
		"ipvs-scheduler":                    "ipvs.scheduler",
		"ipvs-strict-arp":                   "ipvs.strictARP",
		"ipvs-sync-period":                  "ipvs.syncPeriod",
		"ipvs-tcp-timeout":                  "ipvs.tcpTimeout",
		"ipvs-tcpfin-timeout":               "ipvs.tcpFinTimeout",
		"ipvs-udp-timeout":                  "ipvs.udpTimeout",
		"kube-api-burst":                    "clientConnection.burst",
		"kube-api-content-type":             "clientConnection.contentType",
		"kube-api-qps":                      "clientConnection.qps",
		"masquerade-all":                    "iptables.masqueradeAll",
		"pod-bridge-interface":              "detectLocal.bridgeInterface",
		"pod-interface-name-prefix":         "detectLocal.interfaceNamePrefix",
		"profiling":                         "enableProfiling",
		"proxy-mode":                        "mode",
	},
	SchedulerSchema: {
		"contention-profiling":  "enableContentionProfiling",
		"kube-api-burst":        "clientConnection.burst",
		"kube-api-content-type": "clientConnection.contentType",
		"kube-api-qps":          "clientConnection.qps",
		"profiling":             "enableProfiling",
	},
}

// SetFlag stores a flag's value in the field that means the same. It reports
// false, and changes nothing, if a file cannot say what the flag does.
func (s Schema) SetFlag(config tree.Tree, flag Flag) (bool, error) {
	field := flagFields[s][flag.Name]
	for _, name := range fieldsOf(s.Kind) {
		if field == "" && strings.EqualFold(name, strings.ReplaceAll(flag.Name, "-", "")) {
			field = name
		}
	}
	if field == "" {
		return false, nil
	}
	return s.SetField(config, field, flag.Value)
}

// SetField stores text, written as a flag would be, in a dotted field.
func (s Schema) SetField(config tree.Tree, field, text string) (bool, error) {
	path := s.Kind + "." + field
	element := map[string]string{"list": path + "[]", "map": path + ".*"}[fieldTypes()[path]]
	if element == "" {
		element = path
	}
	if kind := fieldTypes()[element]; kind == "object" || kind == "list" || kind == "any" {
		return false, nil
	}
	value, err := fromText(path, element, text)
	if err != nil {
		return true, err
	}
	update := tree.Tree{}
	tree.Set(update, value, strings.Split(field, ".")...)
	tree.Merge(config, update)
	return true, nil
}

func fromText(path, element, text string) (any, error) {
	one := func(text string) (any, error) {
		if kind := fieldTypes()[element]; kind == "bool" && (text == "0" || text == "1") {
			return text == "1", nil
		}
		if value, ok := scalar(element, text); ok {
			return value, nil
		}
		return nil, fmt.Errorf("%.80q must be %s", text, strings.TrimSuffix(describe(element), ", without quotes"))
	}
	if element == path {
		return one(text)
	}
	list, mapping := []any{}, tree.Tree{}
	isMap := fieldTypes()[path] == "map"
	for item := range strings.FieldsFuncSeq(text, func(r rune) bool { return r == ',' || r == '\n' }) {
		key := ""
		if cut := strings.IndexAny(item, "=<"); isMap && cut > 0 {
			key, item = strings.TrimSpace(item[:cut]), item[cut+1:]
		} else if isMap {
			return nil, fmt.Errorf("%.80q must be a pair, such as cpu=100m or memory.available<100Mi", item)
		}
		value, err := one(strings.TrimSpace(item))
		if err != nil {
			return nil, err
		}
		list, mapping[key] = append(list, value), value
	}
	if isMap {
		return mapping, nil
	}
	return list, nil
}
