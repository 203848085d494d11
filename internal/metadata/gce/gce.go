// Package gce holds what is known of Google Compute Engine without asking it.
// It does no I/O: that is for the package source, beneath it.
package gce

import (
	_ "embed"
	"net/netip"

	"nodeagent/internal/metadata/cloud"
	"nodeagent/internal/text/pattern"
)

// Name is the cloud's name for --cloud and in the state.
const Name cloud.Name = "gce"

//go:embed advice.txt
var advice string

var localSSD = pattern.Lazy(`^google-local-(?:nvme-)?ssd-(\d+)$`)

// Traits describes the cloud.
func Traits() cloud.Traits {
	return cloud.Traits{
		Name:          Name,
		Document:      "kube-env",
		DocumentLimit: 256 << 10,
		RoleByName:    true,
		AliasRanges:   true,
		Config:        config,
		Advice:        advice,

		MetadataAddresses: []netip.Addr{netip.MustParseAddr("169.254.169.254"), netip.MustParseAddr("fd20:ce::254")},
		MetadataHosts:     []string{"metadata.google.internal"},
		InTreeProvider:    true,
		MasterDisk:        "google-master-pd",
		LocalSSD:          localSSD,
		CredentialPlugins: []cloud.CredentialPlugin{{
			Program:       "auth-provider-gcp",
			Args:          []string{"get-credentials"},
			MatchImages:   []string{"container.cloud.google.com", "gcr.io", "*.gcr.io", "*.pkg.dev"},
			CacheDuration: "1m",
		}},
		Bucket: cloud.Bucket{
			Scheme:     "gs",
			NoIdentity: "a gs:// URL is read with a GCE instance's identity, and this host has none; use https://",
		},
	}
}
