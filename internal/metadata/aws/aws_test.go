package aws

import "testing"

func TestCanonicalRole(t *testing.T) {
	for arn, want := range map[string]string{
		"arn:aws:iam::123456789012:role/team/Nodes":        "arn:aws:iam::123456789012:role/nodes",
		"arn:aws-cn:iam::123456789012:role/nodes":          "arn:aws-cn:iam::123456789012:role/nodes",
		"arn:aws:iam::123456789012:user/nodes":             "",
		"arn:aws:iam::123456789012:role/aws:ec2-instance":  "",
		"arn:aws:iam::123456789012:instance-profile/nodes": "",
	} {
		if got := CanonicalRole(arn); got != want {
			t.Errorf("%s: got %q", arn, got)
		}
	}
}

func TestPrivateDNSName(t *testing.T) {
	for region, want := range map[string]string{
		"us-east-1": "ip-1.ec2.internal", "eu-west-1": "ip-1.eu-west-1.compute.internal", "": "ip-1.corp.test",
	} {
		if got := privateDNSName("ip-1.corp.test", region); got != want {
			t.Errorf("%q: got %s", region, got)
		}
	}
}

func TestVolumeName(t *testing.T) {
	for id, want := range map[string]string{
		"vol-0123abcd": "nvme-Amazon_Elastic_Block_Store_vol0123abcd", "vol-1": "",
	} {
		if got := volumeName(id); got != want {
			t.Errorf("%s: got %q", id, got)
		}
	}
}
