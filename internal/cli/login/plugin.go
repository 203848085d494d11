package login

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"time"

	"golang.org/x/term"

	"nodeagent/internal/text/tree"
)

// plugin is a program that prints an ExecCredential.
type plugin struct {
	APIVersion  string `yaml:"apiVersion"`
	Command     string
	Args        []string
	Env         []struct{ Name, Value string }
	Hint        string `yaml:"installHint"`
	Interactive string `yaml:"interactiveMode"`
	ClusterInfo bool   `yaml:"provideClusterInfo"`
}

func (p *plugin) command(ctx context.Context, home dir, c cluster) *exec.Cmd {
	program := p.Command
	if strings.ContainsRune(program, os.PathSeparator) {
		program = home.path(program)
	}
	cmd := exec.CommandContext(ctx, program, p.Args...)
	cmd.Stderr, cmd.WaitDelay = os.Stderr, time.Second
	if p.Interactive != "Never" && term.IsTerminal(int(os.Stdin.Fd())) {
		cmd.Stdin = os.Stdin
	}
	spec := tree.Tree{"interactive": cmd.Stdin != nil}
	if p.ClusterInfo {
		ca, _ := c.dir.read(c.CAData, c.CAFile) // it has been read before
		info := tree.Tree{
			"server": c.Server, "tls-server-name": c.ServerName, "insecure-skip-tls-verify": c.Insecure,
			"certificate-authority-data": ca, "proxy-url": c.Proxy,
		}
		for _, e := range c.Extensions {
			if e.Name == "client.authentication.k8s.io/exec" {
				info["config"] = e.Extension
			}
		}
		spec["cluster"] = info
	}
	request, _ := json.Marshal(tree.Tree{"apiVersion": p.APIVersion, "kind": "ExecCredential", "spec": spec})
	cmd.Env = append(os.Environ(), "KUBERNETES_EXEC_INFO="+string(request))
	for _, variable := range p.Env {
		cmd.Env = append(cmd.Env, variable.Name+"="+variable.Value)
	}
	return cmd
}

func (p *plugin) run(ctx context.Context, home dir, c cluster) (credential, error) {
	out, err := p.command(ctx, home, c).Output()
	if errors.Is(err, exec.ErrNotFound) && p.Hint != "" {
		err = fmt.Errorf("%w; %s", err, strings.TrimSpace(p.Hint))
	}
	var answer struct {
		Status struct {
			Token, ClientCertificateData, ClientKeyData string
			ExpirationTimestamp                         time.Time
		}
	}
	status := &answer.Status
	if err == nil && (json.Unmarshal(out, &answer) != nil || status.Token+status.ClientKeyData == "") {
		err = errors.New("it has printed no ExecCredential with a token or a key")
	}
	held := credential{token: status.Token, expires: status.ExpirationTimestamp}
	if err == nil && status.ClientKeyData != "" {
		held.pair, err = tls.X509KeyPair([]byte(status.ClientCertificateData), []byte(status.ClientKeyData))
	}
	if err != nil {
		return held, fmt.Errorf("the kubeconfig's exec plugin %s: %w", p.Command, errors.Join(ctx.Err(), err))
	}
	return held, nil
}
