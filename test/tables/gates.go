package main

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"net/http"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"time"

	"nodeagent/internal/config/kube"
)

var (
	gateMetric = regexp.MustCompile(`kubernetes_feature_enabled\{name="(\w+)",stage="(\w*)"\} (\d)`)
	gateNeeds  = regexp.MustCompile(`(\w+) is enabled, but depends on features that are disabled: \[([\w ]+)\]`)
)

// addGates adds each gate's stage and default, and the gates that --help hides: the finished and the deprecated.
// It tries whether each of those can still be switched, and what each gate needs.
func (r release) addGates(ctx context.Context) error {
	metrics, err := schedulerMetrics(ctx, r.Bin)
	if err != nil {
		return err
	}
	// Older releases know of no needs, and most of the time would go on finding that out.
	hasNeeds := gateNeeds.MatchString(r.withGates(ctx, "GracefulNodeShutdown=false"))
	for _, m := range gateMetric.FindAllStringSubmatch(metrics, -1) {
		name, stage, on := m[1], cmp.Or(strings.ToLower(m[2]), "ga"), m[3] == "1"
		detail := stage + map[bool]string{true: ",on", false: ",off"}[on]
		_, listed := r.found[string(kube.Gate)+" "+name]
		if !listed && strings.Contains(r.withGates(ctx, fmt.Sprintf("%s=%t", name, !on)), "locked") {
			r.add(kube.Gate, name, strconv.FormatBool(on))
			continue
		}
		r.add(kube.Gate, name, detail)
		if hasNeeds {
			r.addNeeds(r.withGates(ctx, "AllAlpha=false,AllBeta=false,"+name+"=true"))
			if on && stage != "beta" {
				r.addNeeds(r.withGates(ctx, name+"=false"))
			}
		}
	}
	return nil
}

func (r release) addNeeds(said string) {
	for _, m := range gateNeeds.FindAllStringSubmatch(said, -1) {
		for needed := range strings.FieldsSeq(m[2]) {
			r.add(kube.Need, m[1]+"/"+needed, "")
		}
	}
}

// withGates returns what a scheduler says of some gates.
func (r release) withGates(ctx context.Context, gates string) string {
	said, _ := r.Run(ctx, string(kube.Scheduler), "--master=https://127.0.0.1:1", "--secure-port=0",
		"--write-config-to="+filepath.Join(r.Work, "config"), "--feature-gates="+gates) // it is meant to fail
	return said
}

// schedulerMetrics runs a scheduler with no cluster, for its list of all gates.
func schedulerMetrics(ctx context.Context, dir string) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	free, err := new(net.ListenConfig).Listen(ctx, "tcp", "127.0.0.1:0")
	if err != nil {
		return "", err
	}
	address := free.Addr().String()
	free.Close()
	_, port, _ := net.SplitHostPort(address)
	cmd := exec.CommandContext(ctx, filepath.Join(dir, string(kube.Scheduler)),
		"--master=https://127.0.0.1:1", "--leader-elect=false",
		"--bind-address=127.0.0.1", "--secure-port="+port, "--authorization-always-allow-paths=/metrics")
	if err := cmd.Start(); err != nil {
		return "", err
	}
	defer func() { cancel(); _ = cmd.Wait() }()
	insecure := &tls.Config{InsecureSkipVerify: true} //nolint:gosec // our own child, on loopback
	client := &http.Client{Transport: &http.Transport{TLSClientConfig: insecure}}
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, "https://"+address+"/metrics", nil)
	if err != nil {
		return "", err
	}
	for ; ctx.Err() == nil; time.Sleep(100 * time.Millisecond) {
		if resp, err := client.Do(req); err == nil {
			body, _ := io.ReadAll(resp.Body)
			resp.Body.Close()
			if bytes.Contains(body, []byte("kubernetes_feature_enabled")) {
				return string(body), nil
			}
		}
	}
	return "", fmt.Errorf("the scheduler served no metrics: %w", ctx.Err())
}
