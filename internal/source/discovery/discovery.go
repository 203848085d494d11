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
	"net/http"
	"strings"

	"go.yaml.in/yaml/v3"

	"nodeagent/internal/config/settings"
	"nodeagent/internal/kube/kubeapi"
	"nodeagent/internal/kube/kubeconfig"
	"nodeagent/internal/pki"
	"nodeagent/internal/text/problem"
	"nodeagent/internal/text/tree"
	"nodeagent/internal/text/yamltext"
)

type configMap struct{ Data map[string]string }

// Ask returns a kube-env of what the cluster says. A cluster that is not the
// pinned one is a problem.List, and any other error may pass.
func Ask(ctx context.Context, s settings.Result) ([]byte, error) {
	ca, err := authority(ctx, s)
	if err != nil {
		return nil, err
	}
	readCA := func(string) ([]byte, error) { return ca.PEM(), nil }
	api, err := kubeapi.New(readCA, kubeconfig.Config{Server: s.API.URL(), Token: s.Credentials.BootstrapTokens[0]})
	if err != nil {
		return nil, err
	}
	defer api.Close()
	var kubelets configMap
	err = api.Get(ctx, "/api/v1/namespaces/kube-system/configmaps/kubelet-config", &kubelets)
	if code := kubeapi.Code(err); code == http.StatusForbidden || code == http.StatusNotFound {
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
	api := kubeapi.Untrusted(s.API.URL())
	defer api.Close()
	var info configMap
	if err := api.Get(ctx, "/api/v1/namespaces/kube-public/configmaps/cluster-info", &info); err != nil {
		return nil, fmt.Errorf("reading cluster-info at %s: %w", s.API, err)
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
	if !signed { // a new token's comes a moment after it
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
	var file struct {
		Clusters []struct {
			Cluster struct {
				CA string `yaml:"certificate-authority-data"`
			}
		}
	}
	_, fault := yamltext.Parse([]byte(text))
	if fault != nil || yaml.Unmarshal([]byte(text), &file) != nil || len(file.Clusters) != 1 {
		return nil, errors.New("it holds no kubeconfig with one cluster")
	}
	return pki.ParseCerts([]byte(file.Clusters[0].Cluster.CA))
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
