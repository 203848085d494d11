package kube

import (
	"fmt"
	"strconv"
	"strings"

	"nodeagent/internal/text/pattern"
)

var (
	quantityText = pattern.Lazy(`^(\d+\.?\d*|\.\d+)([eE][-+]?\d+|[KMGTPE]i|[numkMGTPE])?$`)
	suffixes     = map[string]float64{
		"n": 1e-9, "u": 1e-6, "m": 1e-3, "k": 1e3, "M": 1e6, "G": 1e9, "T": 1e12, "P": 1e15, "E": 1e18,
		"Ki": 1 << 10, "Mi": 1 << 20, "Gi": 1 << 30, "Ti": 1 << 40, "Pi": 1 << 50, "Ei": 1 << 60,
	}
)

// ParseQuantity reads an amount such as 500m or 1.5Gi, in cores or bytes.
func ParseQuantity(text string) (float64, error) {
	m := quantityText().FindStringSubmatch(text)
	if m == nil {
		return 0, fmt.Errorf("%.80q is not a quantity, such as 500m or 1Gi", text)
	}
	if scale, ok := suffixes[m[2]]; ok {
		n, err := strconv.ParseFloat(m[1], 64)
		return n * scale, err
	}
	return strconv.ParseFloat(text, 64)
}

// ParseThreshold reads an eviction threshold: a quantity, or a percentage of total.
func ParseThreshold(text string, total float64) (float64, error) {
	number, isShare := strings.CutSuffix(text, "%")
	if !isShare {
		return ParseQuantity(text)
	}
	share, err := strconv.ParseFloat(number, 64)
	switch {
	case err != nil || !(share >= 0 && share <= 100):
		return 0, fmt.Errorf("%.80q is not a percentage from 0 to 100", text)
	case share == 100: // the kubelet's way of turning a threshold off
		return 0, nil
	}
	return total * share / 100, nil
}
