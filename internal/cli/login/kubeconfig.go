// Package login reaches a cluster as a person, by the kubeconfigs that kubectl would read.
// It reads those files and the ones that they name, and runs their exec plugins.
package login

import (
	"cmp"
	"encoding/base64"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"nodeagent/internal/text/problem"
	"nodeagent/internal/text/yamltext"
)

// Options are a command's flags.
type Options struct{ Kubeconfig, Context string }

type cluster struct {
	Server     string
	ServerName string `yaml:"tls-server-name"`
	Insecure   bool   `yaml:"insecure-skip-tls-verify"`
	CAFile     string `yaml:"certificate-authority"`
	CAData     string `yaml:"certificate-authority-data"`
	Proxy      string `yaml:"proxy-url"`
	Extensions []struct {
		Name      string
		Extension any
	}

	dir dir
}

type user struct {
	CertFile           string `yaml:"client-certificate"`
	CertData           string `yaml:"client-certificate-data"`
	KeyFile            string `yaml:"client-key"`
	KeyData            string `yaml:"client-key-data"`
	Token              string
	TokenFile          string `yaml:"tokenFile"`
	Username, Password string
	As                 string
	AsGroups           []string `yaml:"as-groups"`
	Exec               *plugin
	Provider           struct {
		Name   string
		Config map[string]string
	} `yaml:"auth-provider"`

	dir dir
}

type pairing struct{ Cluster, User string }

// dir is that of a kubeconfig, from which its paths start.
type dir string

func (d dir) path(name string) string {
	if filepath.IsAbs(name) {
		return name
	}
	return filepath.Join(string(d), name)
}

// read returns what is given in base64, or else in a file, or else nothing.
func (d dir) read(data, file string) ([]byte, error) {
	if data != "" || file == "" {
		return base64.StdEncoding.DecodeString(strings.TrimSpace(data))
	}
	return os.ReadFile(d.path(file))
}

// merged is several kubeconfigs. The first to give a name, or a current context, wins.
type merged struct {
	current  string
	clusters map[string]cluster
	users    map[string]user
	contexts map[string]pairing
}

func addNew[T any](to map[string]T, name string, value T) {
	if _, taken := to[name]; !taken {
		to[name] = value
	}
}

func (m *merged) add(path string) error {
	data, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	var file struct {
		Current                   string `yaml:"current-context"`
		Clusters, Users, Contexts []struct {
			Name    string
			Cluster cluster
			User    user
			Context pairing
		}
	}
	roots, fault := yamltext.Parse(data)
	switch {
	case fault != nil:
		return fmt.Errorf("%s: %w", path, fault)
	case len(roots) > 0 && (roots[0].Kind != yaml.MappingNode || roots[0].Decode(&file) != nil):
		return errors.New(path + " is not a kubeconfig") // the decoder's own words may quote a secret
	}
	home, err := filepath.Abs(filepath.Dir(path))
	m.current = cmp.Or(m.current, file.Current)
	for _, entry := range file.Clusters {
		entry.Cluster.dir = dir(home)
		addNew(m.clusters, entry.Name, entry.Cluster)
	}
	for _, entry := range file.Users {
		entry.User.dir = dir(home)
		addNew(m.users, entry.Name, entry.User)
	}
	for _, entry := range file.Contexts {
		addNew(m.contexts, entry.Name, entry.Context)
	}
	return err
}

func (o Options) paths() []string {
	if o.Kubeconfig != "" {
		return []string{o.Kubeconfig}
	}
	home, _ := os.UserHomeDir() // then there is no such file
	return filepath.SplitList(cmp.Or(os.Getenv("KUBECONFIG"), filepath.Join(home, ".kube/config")))
}

// choose returns the cluster and the user of the context.
func (o Options) choose() (cluster, user, error) {
	m := merged{clusters: map[string]cluster{}, users: map[string]user{}, contexts: map[string]pairing{}}
	for _, path := range o.paths() {
		if err := m.add(path); err != nil && (o.Kubeconfig != "" || !errors.Is(err, fs.ErrNotExist)) {
			return cluster{}, user{}, err
		}
	}
	name, names := cmp.Or(o.Context, m.current), slices.Sorted(maps.Keys(m.contexts))
	chosen, known := m.contexts[name]
	c := m.clusters[chosen.Cluster]
	u, userKnown := m.users[chosen.User]
	switch {
	case len(names) == 0:
		return c, u, fmt.Errorf("%s has no context; give --kubeconfig FILE, or set KUBECONFIG",
			strings.Join(o.paths(), ", "))
	case name == "":
		return c, u, fmt.Errorf("no context is current; give --context with %s", problem.Choices(names))
	case !known:
		return c, u, fmt.Errorf("there is no context %q%s", name, problem.Suggest(name, names))
	case c.Server == "":
		return c, u, fmt.Errorf("the context %s names the cluster %q, for which no server is given", name,
			chosen.Cluster)
	case !userKnown && chosen.User != "":
		return c, u, fmt.Errorf("the context %s names the user %q, who is not there", name, chosen.User)
	}
	return c, u, nil
}
