// Package aws holds what is known of Amazon EC2 without asking it.
// It does no I/O: that is for the package source, beneath it.
package aws

import (
	_ "embed"
	"net/netip"
	"strings"

	"nodeagent/internal/metadata/cloud"
	"nodeagent/internal/text/pattern"
)

// Name is the cloud's name for --cloud and in the state.
const Name cloud.Name = "aws"

//go:embed advice.txt
var advice string

// TagsOption is the instance's option without which metadata shows no tags.
const TagsOption = "InstanceMetadataTags"

// localSSD leaves out the second name that udev gives an NVMe disk, which ends in _1.
var localSSD = pattern.Lazy(`^nvme-Amazon_EC2_NVMe_Instance_Storage_[A-Za-z0-9]+$`)

// Traits describes the cloud.
func Traits() cloud.Traits {
	return cloud.Traits{
		Name:                 Name,
		Document:             "user-data",
		DocumentLimit:        16 << 10,
		ControllerNodeName:   privateDNSName,
		SaltHostnameOverride: true,
		Config:               config,
		Advice:               advice,

		MetadataAddresses: []netip.Addr{netip.MustParseAddr("169.254.169.254"), netip.MustParseAddr("fd00:ec2::254")},
		InTreeProvider:    true,
		LocalSSD:          localSSD,
		CredentialPlugins: []cloud.CredentialPlugin{{
			Program: "ecr-credential-provider",
			Dir:     "/etc/eks/image-credential-provider",
			MatchImages: []string{
				"*.dkr.ecr.*.amazonaws.com", "*.dkr.ecr.*.amazonaws.com.cn",
				"*.dkr.ecr-fips.*.amazonaws.com", "*.dkr-ecr.*.on.aws",
			},
			CacheDuration: "12h",
		}},
		Bucket: cloud.Bucket{
			Scheme:     "s3",
			NoIdentity: "an s3:// URL is read with an EC2 instance's identity, and this host has none; use https://",
		},
		Findings: []cloud.Finding{{
			Symptom: TagsOption,
			Check:   "aws-tags",
			Fix: "aws ec2 modify-instance-metadata-options --instance-metadata-tags enabled, " +
				"or give the value in the kube-env",
		}},
	}
}

// privateDNSName is EC2's own name for an instance, whatever domain DHCP gave it.
func privateDNSName(hostname, region string) string {
	host, _, _ := strings.Cut(hostname, ".")
	switch region {
	case "":
		return hostname
	case "us-east-1":
		return host + ".ec2.internal"
	}
	return host + "." + region + ".compute.internal"
}
