package master

import (
	"bytes"
	"cmp"
	"encoding/csv"
	"maps"
	"slices"
	"strings"
	"time"

	"nodeagent/internal/config/apiserver"
	"nodeagent/internal/config/kube"
	"nodeagent/internal/config/settings"
	"nodeagent/internal/metadata/clouds"
	"nodeagent/internal/pki"
	"nodeagent/internal/plan"
	"nodeagent/internal/render/node"
	"nodeagent/internal/rotation"
	"nodeagent/internal/units"
)

const (
	kubeletClient = "kube-apiserver-kubelet-client"
	frontProxy    = "front-proxy-client"

	frontProxyCAName = string(rotation.FrontProxyCA)
)

func (b *builder) apiServer(flags map[string]string, accountKey string) {
	serving := b.issue(b.Control.CA, "apiserver", pki.Spec{Name: "kube-apiserver", Hosts: b.serverNames()})
	toKubelet := b.issue(b.Control.CA, "apiserver-kubelet-client", pki.Spec{Name: kubeletClient, Client: true})
	maps.Copy(flags, map[string]string{
		"secure-port":                     b.port(),
		"tls-cert-file":                   serving.cert,
		"tls-private-key-file":            serving.key,
		"tls-cipher-suites":               strings.Join(b.Hardening.Ciphers, ","),
		"client-ca-file":                  plan.CABundle,
		"authorization-mode":              apiserver.Modes(b.Flags[kube.APIServer]),
		"enable-admission-plugins":        b.admission(),
		"enable-bootstrap-token-auth":     "true",
		"token-auth-file":                 b.tokenFile(),
		"encryption-provider-config":      b.encryption(),
		issuerFlag:                        b.issuers()[0],
		"service-cluster-ip-range":        strings.Join(b.Network.Services.Strings(), ","),
		"kubelet-client-certificate":      toKubelet.cert,
		"kubelet-client-key":              toKubelet.key,
		"kubelet-certificate-authority":   b.kubeletAuthority(),
		"kubelet-preferred-address-types": "InternalIP,Hostname,ExternalIP",
		"runtime-config":                  strings.Join(b.Control.RuntimeConfig, ","),
		"allow-privileged":                "true",
		"profiling":                       "false",
		// Without this a stop waits a minute for the nodes' watches.
		"shutdown-watch-termination-grace-period": "2s",
	})
	if b.Flags[kube.APIServer].Get(kube.SigningEndpointFlag, "") == "" {
		flags["service-account-key-file"], flags["service-account-signing-key-file"] = accountKey, accountKey
	}
	frontProxyCA := b.authority(rotation.FrontProxyCA, b.Control.FrontProxyCA)
	maps.Copy(flags, b.aggregation(frontProxyCA))
	maps.Copy(flags, b.access())
	b.guard(flags)
	signInInputs := b.signIn(flags, frontProxyCA)
	// /readyz fails for this long before the port closes, so that a load balancer stops sending requests in time.
	if b.Control.Etcd.Shared() {
		flags["shutdown-delay-duration"] = cmp.Or(clouds.Named(b.Cloud).BalancerDelay, 5*time.Second).String()
	}
	if addr := b.address(); addr.IsValid() {
		flags["advertise-address"] = addr.String()
	}
	switch nodes := b.Control.NumNodes; {
	case nodes > 3000:
		flags["max-requests-inflight"], flags["max-mutating-requests-inflight"] = "3000", "1000"
	case nodes > 500:
		flags["max-requests-inflight"], flags["max-mutating-requests-inflight"] = "1500", "500"
	}
	after := []string{"After=" + plan.Etcd}
	if dir := b.Control.AuditDir; dir != "" { // wait for the mount, or it would hide the log
		after = append(after, `RequiresMountsFor="`+units.Literal(dir)+`"`)
	}
	units.Service{
		Name: "kube-apiserver", Description: "Kubernetes API server " + b.Version.Text, Notify: true,
		Probe:   b.ownEndpoint(loopback) + "/readyz",
		Command: append(b.command(kube.APIServer, flags), b.furtherIssuers()...),
		Unit:    after,
		Service: append(b.proxy(), "OOMScoreAdjust=-998", restartControllerManager),
		Reads:   signInInputs,
	}.AddTo(b.plan)
}

// restartControllerManager gives each new API server a new controller manager. The old one's watches could back off for
// longer than a node may be silent, and it would then take every node for dead. PartOf= would also stop it with the API
// server, and not start it again.
const restartControllerManager = "ExecStartPre=-systemctl try-restart --no-block " + plan.ControllerManager

// proxy returns the directive that sets the API server's proxy, if it uses one. Private addresses are exempt, because
// the API server connects to kubelets by address.
func (b *builder) proxy() []string {
	const file = plan.ConfigDir + "/apiserver-proxy.env"
	proxy := b.Proxy
	proxy.Exempt = slices.Concat(proxy.Exempt, node.PrivateRanges())
	for _, server := range b.Control.Etcd.Servers {
		proxy.Exempt = append(proxy.Exempt, server.Hostname())
	}
	vars := proxy.Environment()
	if !b.Control.UsesProxy || len(vars) == 0 {
		return nil
	}
	b.plan.Add(plan.Secret(file, units.Environment(vars)))
	return []string{"EnvironmentFile=" + file}
}

// namesForNodes returns every name that a node may use to reach this master.
func (b *builder) namesForNodes() []string {
	names := slices.Concat([]string{b.API.Host},
		b.Control.ExtraNames, settings.Strings(node.Addresses(b.Settings, b.host)), settings.Strings(b.Instance.IPs))
	names = slices.DeleteFunc(append(names, b.Name, b.Control.Etcd.Self), func(name string) bool { return name == "" })
	if b.Control.Advertise.IsValid() {
		names = append(names, b.Control.Advertise.String())
	}
	return names
}

func (b *builder) serverNames() []string {
	names := append(b.namesForNodes(), "localhost", loopback, "kubernetes", "kubernetes.default",
		"kubernetes.default.svc", "kubernetes.default.svc."+b.Network.Domain)
	for _, p := range b.Network.Services {
		names = append(names, p.Addr().Next().String())
	}
	return names
}

func (b *builder) aggregation(ca pki.Pair) map[string]string {
	caFile, _ := paths(frontProxyCAName)
	client := b.issue(ca, frontProxy, pki.Spec{Name: frontProxy, Client: true})
	flags := map[string]string{
		"requestheader-client-ca-file":       caFile,
		"requestheader-allowed-names":        frontProxy,
		"requestheader-username-headers":     "X-Remote-User",
		"requestheader-group-headers":        "X-Remote-Group",
		"requestheader-extra-headers-prefix": "X-Remote-Extra-",
		"proxy-client-cert-file":             client.cert,
		"proxy-client-key-file":              client.key,
	}
	if b.Node.NoProxy { // Service addresses may not work on this host
		flags["enable-aggregator-routing"] = "true"
	}
	return flags
}

// tokenFile adds the static tokens and returns their path, or "" if there are none.
func (b *builder) tokenFile() string {
	rows := slices.DeleteFunc([][]string{
		{b.Control.AdminToken, "admin", "admin", plan.AdminGroup},
		{b.Credentials.KubeletToken, plan.JoiningUser, plan.JoiningUser},
	}, func(row []string) bool { return row[0] == "" })
	for _, token := range b.Credentials.ProxyTokens {
		rows = append(rows, []string{token, "system:kube-proxy", "system:kube-proxy"})
	}
	if len(rows) == 0 {
		return ""
	}
	const path = plan.PKIDir + "/known_tokens.csv"
	var text bytes.Buffer
	_ = csv.NewWriter(&text).WriteAll(rows) // a write to memory cannot fail
	b.plan.Add(plan.Secret(path, text.Bytes()))
	return path
}

func (b *builder) admission() string {
	plugins := slices.Clone(b.Control.Admission)
	if !slices.Contains(apiserver.DisabledPlugins(b.Flags[kube.APIServer]), apiserver.NodeRestriction) {
		plugins = append(plugins, apiserver.NodeRestriction)
	}
	return strings.Join(slices.Compact(slices.Sorted(slices.Values(plugins))), ",")
}
