package kube

import (
	"crypto/tls"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"nodeagent/internal/plan"
	"nodeagent/internal/text/problem"
)

// etcdFlags returns the tuning flags that a user may set, with a validator for each. Every etcd release since 3.4 has
// them, because an upgrade may run each of those releases with the same command line.
func etcdFlags() map[string]func(string) error {
	count := between(1, 1<<31-1)
	return map[string]func(string) error{
		"heartbeat-interval": between(1, 10_000), "election-timeout": between(5, 50_000),
		"quota-backend-bytes": between(1<<30, 1<<40), "snapshot-count": count, "max-wals": between(0, 1<<31-1),
		"max-txn-ops": count, "max-request-bytes": between(1<<20, 1<<30), "max-concurrent-streams": count,
		"backend-batch-interval": isDuration, "backend-batch-limit": count,
		"grpc-keepalive-min-time": isDuration, "grpc-keepalive-interval": isDuration,
		"grpc-keepalive-timeout": isDuration,
		"log-level":              among("debug", "info", "warn", "error", "panic", "fatal"),
		"metrics":                among("basic", "extensive"), "enable-pprof": among("true", "false"),
		"listen-metrics-urls": servesHealth, "cipher-suites": areCiphers,
	}
}

// EtcdFlags returns the names of the etcd flags that the user may set.
func EtcdFlags() []string { return slices.Sorted(maps.Keys(etcdFlags())) }

// CheckEtcdFlag checks that every supported etcd release accepts a flag.
func CheckEtcdFlag(flag Flag) error {
	if check, ok := etcdFlags()[flag.Name]; ok {
		return check(flag.Value)
	}
	if hint := problem.Suggest(flag.Name, EtcdFlags()); hint != "" {
		return errors.New("unknown etcd flag" + hint)
	}
	return errors.New("the agent sets this flag itself, or some etcd releases since 3.4 lack it; " +
		"give only " + problem.Choices(EtcdFlags()))
}

// CheckEtcdTimes checks --election-timeout against --heartbeat-interval.
func CheckEtcdTimes(flags Flags) error {
	beat, _ := strconv.Atoi(flags.Get("heartbeat-interval", "100")) // a bad one has been reported
	election, err := strconv.Atoi(flags.Get("election-timeout", "1000"))
	if err == nil && election < 5*beat {
		return fmt.Errorf("--election-timeout, %d, must be at least five times --heartbeat-interval, %d",
			election, beat)
	}
	return nil
}

func between(least, most int64) func(string) error {
	return func(s string) error {
		if n, err := strconv.ParseInt(s, 10, 64); err != nil || n < least || n > most || s != strconv.FormatInt(n, 10) {
			return fmt.Errorf("%.80q is not a whole number from %d to %d", s, least, most)
		}
		return nil
	}
}

func among(words ...string) func(string) error {
	return func(s string) error {
		if !slices.Contains(words, s) {
			return fmt.Errorf("%.80q is not %s", s, problem.Choices(words))
		}
		return nil
	}
}

func isDuration(s string) error {
	if d, err := time.ParseDuration(s); err != nil || d < 0 {
		return fmt.Errorf("%.80q is not a duration, such as 5s", s)
	}
	return nil
}

func servesHealth(list string) error {
	const own, all = plan.Loopback + ":" + plan.EtcdHealthPort, "0.0.0.0:" + plan.EtcdHealthPort
	found := 0
	for item := range strings.SplitSeq(list, ",") {
		u, err := url.Parse(item)
		if err != nil || (u.Scheme != "http" && u.Scheme != "https") || u.Port() == "" || u.Path != "" {
			return fmt.Errorf("%.80q is not http://ADDRESS:PORT", item)
		}
		if item == "http://"+own || item == "http://"+all {
			found++
		}
	}
	if found != 1 {
		return fmt.Errorf("the agent checks etcd's health at these URLs, "+
			"so they must include one of http://%s and http://%s",
			own, all)
	}
	return nil
}

func areCiphers(list string) error {
	for name := range strings.SplitSeq(list, ",") {
		if !slices.ContainsFunc(tls.CipherSuites(), func(c *tls.CipherSuite) bool { return c.Name == name }) {
			return fmt.Errorf("%.80q is not a safe cipher suite of TLS, as Go names them", name)
		}
	}
	// HTTP/2 demands it, and the agent's keys are ECDSA.
	if needed := tls.CipherSuiteName(tls.TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256); !strings.Contains(list, needed) {
		return errors.New("etcd cannot serve without " + needed)
	}
	return nil
}
