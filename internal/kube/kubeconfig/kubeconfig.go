// Package kubeconfig writes the files that tell a client where the
// API server is and how to log in. It does no I/O.
package kubeconfig

import (
	"encoding/base64"
	"maps"

	"nodeagent/internal/pki"
	"nodeagent/internal/text/tree"
	"nodeagent/internal/text/yamltext"
)

// Config is a kubeconfig with one cluster and one user.
type Config struct {
	Server string
	// CAFile, CertFile and KeyFile are paths.
	CAFile   string
	CertFile string
	KeyFile  string
	Token    string
}

// Text returns the file.
func (c Config) Text() []byte {
	return text("default", "default",
		map[string]string{"server": c.Server, "certificate-authority": c.CAFile},
		map[string]string{"client-certificate": c.CertFile, "client-key": c.KeyFile, "token": c.Token})
}

// Portable returns an administrator's file, which needs no other. certified
// is the name to expect in the server's certificate, if that is not the one that is dialled.
func Portable(cluster, server, certified string, ca pki.Certs, admin pki.Pair) []byte {
	encode := base64.StdEncoding.EncodeToString
	return text(cluster, cluster+"-admin",
		map[string]string{
			"server": server, "tls-server-name": certified, "certificate-authority-data": encode(ca.PEM()),
		},
		map[string]string{"client-certificate-data": encode(admin.CertPEM()), "client-key-data": encode(admin.Key.PEM)})
}

func text(name, userName string, cluster, user map[string]string) []byte {
	for _, fields := range []map[string]string{cluster, user} {
		maps.DeleteFunc(fields, func(_, value string) bool { return value == "" })
	}
	return yamltext.Marshal(tree.Tree{
		"apiVersion": "v1", "kind": "Config", "current-context": name,
		"clusters": []any{tree.Tree{"name": name, "cluster": cluster}},
		"users":    []any{tree.Tree{"name": userName, "user": user}},
		"contexts": []any{tree.Tree{"name": name, "context": tree.Tree{"cluster": name, "user": userName}}},
	})
}
