// Package discovery asks a cluster that kubeadm made for its authority and its
// DNS settings. It sends the token only to a server that it has verified.
package discovery

import (
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/clientcmd"

	"nodeagent/internal/config/settings"
	"nodeagent/internal/kube/client"
	"nodeagent/internal/kube/kubeconfig"
	"nodeagent/internal/pki"
	"nodeagent/internal/text/problem"
	"nodeagent/internal/text/tree"
	"nodeagent/internal/text/yamltext"
)

// Ask returns a kube-env of what the cluster says. A cluster that is not the
// pinned one is a problem.List, and any other error may pass.
func Ask(ctx context.Context, s settings.Result) ([]byte, error) {
	ca, err := authority(ctx, s)
	if err != nil {
		return nil, err
	}
	readCA := func(string) ([]byte, error) { return ca.PEM(), nil }
	api, err := client.Factory{Read: readCA}.
		New(kubeconfig.Config{Server: s.API.URL(), Token: s.Credentials.BootstrapTokens[0]})
	if err != nil {
		return nil, err
	}
	defer api.Close()
	kubelets, err := api.Core.ConfigMaps(metav1.NamespaceSystem).Get(ctx, "kubelet-config", metav1.GetOptions{})
	if err = client.Explain(err); apierrors.IsForbidden(err) || apierrors.IsNotFound(err) {
		if !s.Given("DNS_SERVER_IP") && !s.Given("ENABLE_CLUSTER_DNS") {
			return nil, fmt.Errorf("the cluster's DNS settings cannot be read; "+
				"if kubeadm did not make it, give DNS_SERVER_IP: %w", err)
		}
	} else if err != nil {
		return nil, err
	}
	var config struct {
		DNS    []string `yaml:"clusterDNS"`
		Domain string   `yaml:"clusterDomain"`
	}
	if err := yaml.Unmarshal([]byte(kubelets.Data["kubelet"]), &config); err != nil {
		return nil, fmt.Errorf("the cluster's kubelet-config: %w", err)
	}
	return yamltext.Marshal(tree.Tree{
		"CA_CERT": string(ca.PEM()), "DNS_SERVER_IP": strings.Join(config.DNS, ","), "DNS_DOMAIN": config.Domain,
	}), nil
}

// authority returns only the pinned certificates. The signature would not keep
// out further ones, as every node knows the token that makes it.
func authority(ctx context.Context, s settings.Result) (pki.Certs, error) {
	api, err := client.Untrusted(s.API.URL())
	if err != nil {
		return nil, err
	}
	defer api.Close()
	info, err := api.Core.ConfigMaps(metav1.NamespacePublic).Get(ctx, "cluster-info", metav1.GetOptions{})
	if err != nil {
		return nil, fmt.Errorf("reading cluster-info at %s: %w", s.API, client.Explain(err))
	}
	offered, err := certificates(info.Data["kubeconfig"])
	if err != nil {
		return nil, fmt.Errorf("cluster-info at %s: %w", s.API, err)
	}
	pinned := offered.Pinned(s.Credentials.Pins)
	if len(pinned) == 0 {
		return nil, problem.New(s.Place("CA_CERT_HASH"),
			"does not match the authority that %s offers, %s, so the token was not sent; "+
				"check the hash and KUBERNETES_MASTER_NAME",
			s.API, pki.Pin(offered[0]))
	}
	id, secret, _ := strings.Cut(s.Credentials.BootstrapTokens[0], ".")
	signature, signed := info.Data["jws-kubeconfig-"+id]
	if !signed { // a new token's signature appears a moment after the token
		return nil, errors.New("the cluster knows no token that starts with " + id +
			"; it may have expired, and kubeadm token create makes another")
	}
	if !verify(signature, info.Data["kubeconfig"], secret) {
		return nil, problem.New(s.Place("BOOTSTRAP_TOKEN"),
			"did not sign cluster-info at %s, so it was not sent; check the part after its dot", s.API)
	}
	return pinned, nil
}

func certificates(text string) (pki.Certs, error) {
	file, err := clientcmd.Load([]byte(text))
	if err != nil || len(file.Clusters) != 1 {
		return nil, errors.New("it holds no kubeconfig with one cluster")
	}
	cluster := slices.Collect(maps.Values(file.Clusters))[0]
	return pki.ParseCerts(cluster.CertificateAuthorityData)
}

// verify checks a JSON Web Signature whose content is detached. HS256 is the
// only algorithm in use, so the header is not asked.
func verify(jws, content, secret string) bool {
	header, signature, _ := strings.Cut(jws, "..")
	encode := base64.RawURLEncoding.EncodeToString
	mac := hmac.New(sha256.New, []byte(secret))
	mac.Write([]byte(header + "." + encode([]byte(content))))
	return hmac.Equal([]byte(signature), []byte(encode(mac.Sum(nil))))
}
