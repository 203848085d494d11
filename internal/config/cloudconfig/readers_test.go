package cloudconfig_test

import (
	"testing"
	"time"

	"gopkg.in/gcfg.v1"

	"nodeagent/internal/config/cloudconfig"
)

// These types give gcfg the keys and types that each cloud's programs have.
// A field's name matches its key with _ for -, in any letter case.

type wait struct{ time.Duration }

func (w *wait) UnmarshalText(text []byte) (err error) {
	w.Duration, err = time.ParseDuration(string(text))
	return err
}

//nolint:revive // gcfg finds a key by its field's name
type (
	openStackGlobal struct {
		Auth_URL, Region, Username, User_ID, Password, Tenant_ID, Tenant_Name, Domain_ID, Domain_Name string
		User_Domain_ID, User_Domain_Name, Tenant_Domain_ID, Tenant_Domain_Name                        string
		Trust_ID, Trustee_ID, Trustee_Password, Token                                                 string
		Application_Credential_ID, Application_Credential_Name, Application_Credential_Secret         string
		OS_Endpoint_Type, CA_File, Cert_File, Key_File, TLS_Insecure, Clouds_File, Cloud              string
		Use_Clouds                                                                                    bool
	}
	Networks struct {
		Floating_Network_ID, Floating_Subnet_ID, Floating_Subnet, Floating_Subnet_Tags string
		Network_ID, Subnet_ID, Member_Subnet_ID                                        string
	}
	openStackFile struct {
		Global       openStackGlobal
		LoadBalancer struct {
			Networks
			LB_Version, LB_Provider, LB_Method, Node_Selector, Flavor_ID, Availability_Zone string
			Ingress_Hostname_Suffix, Container_Store, Default_TLS_Container_Ref             string
			Enabled, Create_Monitor, Manage_Security_Groups, Internal_LB, Cascade_Delete    bool
			Enable_Ingress_Hostname, Provider_Requires_Serial_API_Calls                     bool
			Monitor_Delay, Monitor_Timeout                                                  wait
			Monitor_Max_Retries, Monitor_Max_Retries_Down, Max_Shared_LB                    uint
		}
		LoadBalancerClass map[string]*Networks
		BlockStorage      struct {
			Node_Volume_Attach_Limit                                       int64
			Rescan_On_Resize, Ignore_Volume_AZ, Ignore_Volume_Microversion bool
		}
		Networking struct {
			IPv6_Support_Disabled                      bool
			Public_Network_Name, Internal_Network_Name []string
			Address_Sort_Order                         string
		}
		Metadata struct {
			Search_Order    string
			Request_Timeout wait
		}
		Route struct{ Router_ID string }
	}
	gceFile struct {
		Global struct {
			Project_ID, Network_Project_ID, Network_Name, Subnetwork_Name, Stack_Type, Secondary_Range_Name string
			Node_Instance_Prefix, Local_Zone, API_Endpoint, Container_API_Endpoint, Token_URL, Token_Body   string
			Node_Tags, Alpha_Features                                                                       []string
			Regional, Multizone                                                                             bool
		}
	}
)

type awsFile struct {
	Global struct {
		Region, Zone, VPC, SubnetID, RouteTableID, RoleARN, SourceARN                              string
		KubernetesClusterID, KubernetesClusterTag, ElbSecurityGroup                                string
		ClusterServiceLoadBalancerHealthProbeMode, ClusterServiceSharedLoadBalancerHealthProbePath string
		SupportedTopologyInstanceTypePattern                                                       string
		ClusterServiceSharedLoadBalancerHealthProbePort                                            int32
		NLBSecurityGroupMode                                                                       string
		DisableSecurityGroupIngress                                                                bool
		NodeIPFamilies                                                                             []string
	}
	ServiceOverride map[string]*struct{ Service, Region, URL, SigningRegion, SigningMethod, SigningName string }
}

// readBack fails on gcfg's warnings too, which the real readers discard.
func readBack[T any](t *testing.T, data []byte) (out T) {
	t.Helper()
	if err := gcfg.ReadStringInto(&out, string(data)); err != nil {
		t.Fatalf("%v\n%s", err, data)
	}
	return out
}

func checkReadable(t *testing.T, f cloudconfig.File) {
	t.Helper()
	switch f.Path {
	case "/etc/gce.conf":
		readBack[gceFile](t, f.Data)
	case "/etc/aws.conf":
		readBack[awsFile](t, f.Data)
	default:
		readBack[openStackFile](t, f.Data)
	}
}
