package settings

import (
	_ "crypto/sha256" // the parser of image names accepts only digests whose hash is linked
	"errors"
	"fmt"
	"net"
	"net/netip"
	"path"
	"strconv"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/distribution/reference"

	"nodeagent/internal/config/kube"
	"nodeagent/internal/text/pattern"
)

const (
	minLifetime = 30 * time.Second
	minTimeout  = time.Second
)

func text(s string) (string, error) { return s, nil }

func isWord(s string) bool {
	invisible := func(r rune) bool { return unicode.IsSpace(r) || !unicode.IsPrint(r) }
	return utf8.ValidString(s) && !strings.ContainsFunc(s, invisible)
}

func word(s string) (string, error) {
	if !isWord(s) {
		return "", fmt.Errorf("%.80q must be one word, with no spaces", s)
	}
	return s, nil
}

// request parses a variable whose value takes effect only once. A false value means no request.
func request(s string) (string, error) {
	if on, err := parseBool(s); err == nil && !on {
		return "", nil
	}
	return word(s)
}

func dnsName(s string) (string, error) {
	name := strings.TrimSuffix(strings.ToLower(s), ".")
	if !kube.IsDNSName(name) {
		return "", fmt.Errorf("%.80q is not a DNS name; use letters, digits, '-' and '.'", s)
	}
	return name, nil
}

var dottedDigits = pattern.Lazy(`^[0-9.]+$`)

// hostName reads a name or an address.
func hostName(s string) (string, error) {
	if strings.Contains(s, ":") || dottedDigits().MatchString(s) {
		addr, err := hostAddress(s)
		return addr.String(), err
	}
	return dnsName(s)
}

// serverName reads a name for a certificate, which kube-up wrote as DNS:x or IP:x.
func serverName(s string) (string, error) {
	s = strings.TrimPrefix(strings.TrimPrefix(s, "DNS:"), "IP:")
	if domain, ok := strings.CutPrefix(s, "*."); ok {
		name, err := dnsName(domain)
		return "*." + name, err
	}
	return hostName(s)
}

func hostAddress(s string) (netip.Addr, error) {
	addr, err := netip.ParseAddr(s)
	if err != nil || addr.Zone() != "" || addr.IsUnspecified() || addr.IsMulticast() {
		return netip.Addr{}, fmt.Errorf("%.80q is not an IP address, such as 10.0.0.10", s)
	}
	return addr.Unmap(), nil
}

func prefix(s string) (netip.Prefix, error) {
	p, err := netip.ParsePrefix(s)
	switch {
	case err != nil || p.Addr().Is4In6():
		return p, fmt.Errorf("%.80q is not an address range, such as 10.244.0.0/16", s)
	case p != p.Masked():
		return p, fmt.Errorf("%s does not start at its range's first address; did you mean %s?", p, p.Masked())
	}
	return p, nil
}

// ParseRanges reads one range, or two of different families with a comma between.
func ParseRanges(s string) (Ranges, error) {
	var all Ranges
	for item := range strings.SplitSeq(s, ",") {
		p, err := prefix(strings.TrimSpace(item))
		if err != nil {
			return nil, err
		}
		if other, ok := all.Like(p.Addr()); ok {
			return nil, fmt.Errorf("%s and %s are of the same family; give one range, or one IPv4 and one IPv6",
				other, p)
		}
		all = append(all, p)
	}
	return all, nil
}

// ParseEndpoint reads HOST[:PORT].
func ParseEndpoint(s string) (Endpoint, error) {
	if strings.ContainsAny(s, "/@") {
		return Endpoint{}, errors.New("give only HOST or HOST:PORT, with no https:// and no path")
	}
	host, port, err := net.SplitHostPort(s)
	if err != nil {
		host, port = strings.TrimSuffix(strings.TrimPrefix(s, "["), "]"), "443"
	}
	number, err := strconv.ParseUint(port, 10, 16)
	if err != nil || number == 0 {
		return Endpoint{}, fmt.Errorf("%.80q is not a port from 1 to 65535", port)
	}
	host, err = hostName(host)
	return Endpoint{host, int(number)}, err
}

func durationFrom(least time.Duration) func(string) (time.Duration, error) {
	return func(s string) (time.Duration, error) {
		d, err := time.ParseDuration(s)
		if err != nil || d < least {
			return 0, fmt.Errorf("%.80q is not a duration of %s or more; give a unit, as in 90s, 10m or 24h", s, least)
		}
		return d, nil
	}
}

func absolutePath(s string) (string, error) {
	// systemd rejects quotes and backslashes in the path of a binary.
	if !path.IsAbs(s) || !isWord(strings.ReplaceAll(s, " ", "")) || strings.ContainsAny(s, `"'\$`) {
		return "", fmt.Errorf("%.80q must be an absolute path, with no quote, backslash or $", s)
	}
	return path.Clean(s), nil
}

func stableDevice(s string) (string, error) {
	if path.Dir(s) != "/dev/disk/by-id" || path.Clean(s) != s || !isWord(s) || strings.HasSuffix(s, `\`) {
		return "", fmt.Errorf("%.80q is not under /dev/disk/by-id; other device names move between boots", s)
	}
	return s, nil
}

func supportedVersion(s string) (kube.Version, error) {
	v, err := kube.ParseVersion(s)
	if err == nil && v.Minor < kube.Oldest.Minor {
		err = fmt.Errorf("%s is too old; the agent writes for %s and later", v, kube.Oldest)
	}
	return v, err
}

var hashText = pattern.Lazy(`^(?:sha(?:1|256|512):)?([0-9a-f]{40}|[0-9a-f]{64}|[0-9a-f]{128})$`)

// ParseHash reads a SHA-1, SHA-256 or SHA-512 in hex.
func ParseHash(s string) (string, error) {
	m := hashText().FindStringSubmatch(strings.ToLower(s))
	if m == nil {
		return "", fmt.Errorf("%.80q is not a SHA-1, SHA-256 or SHA-512, which have 40, 64 and 128 hex digits", s)
	}
	return m[1], nil
}

func imageName(s string) (string, error) {
	if _, err := reference.ParseNormalizedNamed(s); err != nil {
		return "", fmt.Errorf("%.80q is not an image's name; write HOST/PATH:TAG, with no https://", s)
	}
	return s, nil
}
