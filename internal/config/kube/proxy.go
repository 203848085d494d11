package kube

import (
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"time"

	"nodeagent/internal/text/pattern"
	"nodeagent/internal/text/tree"
)

var portRange = pattern.Lazy(`^\s*\d{1,5}([-+]\d{1,5})?\s*$`)

// CheckProxy validates a complete KubeProxyConfiguration as the kube-proxy of version v does.
func (v Version) CheckProxy(config tree.Tree) []Fault {
	e := &exam{Version: v, config: config}
	e.proxyMode()
	e.proxyAddresses()
	e.between(0, unbounded, "conntrack.maxPerCore conntrack.min clientConnection.burst")
	e.between(-1000, 1000, "oomScoreAdj")
	e.lasts(0, unbounded, `configSyncPeriod conntrack.tcpEstablishedTimeout conntrack.tcpCloseWaitTimeout
		conntrack.udpTimeout conntrack.udpStreamTimeout`)
	e.oneOf("detectLocalMode", "ClusterCIDR", "NodeCIDR", "BridgeInterface", "InterfaceNamePrefix")
	needed := map[any]string{
		"BridgeInterface": "detectLocal.bridgeInterface", "InterfaceNamePrefix": "detectLocal.interfaceNamePrefix",
	}[config["detectLocalMode"]]
	if needed != "" && !e.isSet(needed) {
		e.refuse("detectLocalMode", "needs %s", needed)
	}
	if e.Minor < 31 && e.isSet("portRange") && !portRange().MatchString(get[string](e, "portRange")) {
		e.refuse("portRange", "must be a range of ports, such as 300-2000")
	}
	e.logging()
	e.hiddenMetrics()
	return e.faults
}

func (e *exam) proxyMode() {
	mode := get[string](e, "mode")
	if mode == "" {
		mode = "iptables"
	}
	if mode == "nftables" {
		e.needsGate("mode", "NFTablesProxyMode")
		e.between(0, 31, "nftables.masqueradeBit")
	} else {
		e.between(0, 31, "iptables.masqueradeBit")
	}
	least, most := mode+".minSyncPeriod", mode+".syncPeriod"
	e.lasts(0, unbounded, least+" "+most)
	if every := e.duration(most, 30*time.Second); e.duration(least, time.Second) > every {
		e.refuse(least, "is %s; it must not be above %s, which is %s", e.duration(least, time.Second), most, every)
	}
	if mode == "ipvs" {
		e.lasts(0, unbounded, "ipvs.tcpTimeout ipvs.tcpFinTimeout ipvs.udpTimeout")
		e.ranges("ipvs.excludeCIDRs", e.words("ipvs.excludeCIDRs"))
	}
}

func (e *exam) ranges(field string, texts []string) (families []bool) {
	for _, text := range texts {
		p, err := netip.ParsePrefix(text)
		if err != nil {
			e.refuse(field, "has %.80q, which is not an address range", text)
		}
		families = append(families, p.Addr().Is4())
	}
	return families
}

func (e *exam) proxyAddresses() {
	if _, err := netip.ParseAddr(get[string](e, "bindAddress")); err != nil && e.isSet("bindAddress") {
		e.refuse("bindAddress", "must be an IP address")
	}
	for _, field := range []string{"healthzBindAddress", "metricsBindAddress"} {
		if text := get[string](e, field); text != "" && !isListener(text) {
			e.refuse(field, "must be an IP address, with or without a port")
		}
	}
	isUsed := !e.isSet("detectLocalMode") || e.config["detectLocalMode"] == "ClusterCIDR"
	if e.isSet("clusterCIDR") && (isUsed || e.Minor < 31) {
		is4 := e.ranges("clusterCIDR", strings.Split(get[string](e, "clusterCIDR"), ","))
		if len(is4) > 2 || (len(is4) == 2 && is4[0] == is4[1]) {
			e.refuse("clusterCIDR", "must be one range, or one of each family")
		}
	}
	e.nodePortAddresses()
}

func (e *exam) nodePortAddresses() {
	const field = "nodePortAddresses"
	words, keywords := e.words(field), []string{}
	switch {
	case e.Minor >= 37:
		keywords = []string{"primary", "localhost", "all"}
	case e.Minor >= 31:
		keywords = []string{"primary"}
	}
	var ranges []string
	for i, word := range words {
		switch {
		case !slices.Contains(keywords, word):
			ranges = append(ranges, word)
		case e.Minor < 37 && len(words) > 1:
			e.refuse(field, "must be either primary alone, or address ranges")
		case slices.Contains(words[:i], word):
			e.refuse(field, "has %s twice", word)
		}
	}
	e.ranges(field, ranges)
}

func isListener(text string) bool {
	if _, err := netip.ParseAddr(text); err == nil {
		return true
	}
	host, port, _ := net.SplitHostPort(text) // on an error, both are empty and fail below
	_, err := netip.ParseAddr(host)
	number, _ := strconv.Atoi(port)
	return err == nil && number >= 1 && number <= 65535
}
