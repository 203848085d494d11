package cloudconfig_test

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"testing"
	"unicode/utf8"

	"nodeagent/internal/config/cloudconfig"
	"nodeagent/internal/config/kubeenv"
	"nodeagent/internal/metadata/aws"
	"nodeagent/internal/metadata/cloud"
	"nodeagent/internal/metadata/clouds"
	"nodeagent/internal/metadata/gce"
	"nodeagent/internal/metadata/openstack"
	"nodeagent/internal/text/problem"
	"nodeagent/test/golden"
)

const passwordLogin = `OS_AUTH_URL: https://keystone.example.test/v3
OS_USERNAME: alice
OS_PASSWORD: hunter2
OS_TENANT_ID: p1
OS_DOMAIN_NAME: Default
`

func parsed(t *testing.T, env string) kubeenv.Vars {
	t.Helper()
	layers, err := kubeenv.Parse("kube-env", []byte(env))
	if err != nil {
		t.Fatal(err)
	}
	return layers[0]
}

func render(on cloud.Name, vars kubeenv.Vars) ([]cloudconfig.File, problem.List) {
	return clouds.ConfigFormats().Render(clouds.Named(on).Config, vars, nil)
}

func TestFiles(t *testing.T) {
	for on, env := range map[cloud.Name]string{
		openstack.Name: passwordLogin + `OS_REGION_NAME: ' one '
OS_PROJECT_NAME: ''
OS_LB_SUBNET_ID: s1
OS_LB_FLOATING_NETWORK_ID: replaced
NODE_INSTANCE_PREFIX: unused
CLOUD_CONFIG:
  global: {TLS-Insecure: yes, ca-file: ~}
  LoadBalancer: {floating-network-id: n1, max-shared-lb: 010, monitor-delay: 5s}
  LoadBalancerClass: {'a"b\': {subnet-id: s2}}
  LoadBalancerClass "inner": {subnet-id: s3}
  Metadata: {search-order: 'metadataService, configDrive'}
  Networking: {public-network-name: [ext, 'a,b']}
`,
		gce.Name: `PROJECT_ID: orchard
NODE_NETWORK: net
NODE_INSTANCE_PREFIX: orchard-minion
NODE_TAGS: a, b
MULTIZONE: y
TOKEN_URL: https://tokens.example.test/t
TOKEN_BODY: '{"zone":"b"}'
CLOUD_CONFIG: 'Global: {stack-type: IPV4}'
`,
		aws.Name: `NODE_INSTANCE_PREFIX: unused
CLOUD_CONFIG: |
  Global: {kubernetesclusterid: orchard, NodeIPFamilies: [ipv6, ipv4]}
  ServiceOverride:
    1: {Service: EC2, Region: r, URL: 'https://ec2.example.test', SigningRegion: r}
`,
	} {
		files, problems := render(on, parsed(t, env))
		if len(files) != 1 || problems != nil {
			t.Fatalf("%s: %d files, %v", on, len(files), []problem.Problem(problems))
		}
		checkReadable(t, files[0])
		text := fmt.Appendf(nil, "# %s, %s\n%s", files[0].Path, files[0].SecretKey, files[0].Data)
		golden.Check(t, "testdata/"+string(on)+".conf", text)
	}
}

func TestNothingToSayIsNoFile(t *testing.T) {
	for _, on := range []cloud.Name{gce.Name, aws.Name, openstack.Name, cloud.None} {
		files, problems := render(on, parsed(t, "MULTIZONE: ''\nNODE_TAGS: []\nOS_AUTH_URL:\nCLOUD_CONFIG: ''"))
		if files != nil || problems != nil {
			t.Errorf("%s: %v, %v", on, files, problems)
		}
	}
}

func TestTagsDefaultToThePrefix(t *testing.T) {
	files, _ := render(gce.Name, parsed(t, "NODE_INSTANCE_PREFIX: minion"))
	if got := readBack[gceFile](t, files[0].Data).Global.Node_Tags; !slices.Equal(got, []string{"minion"}) {
		t.Errorf("the tags are %q", got)
	}
}

func TestTheReadersKnowEveryKey(t *testing.T) {
	for _, f := range clouds.ConfigFormats() {
		file, problems := cloudconfig.WithEveryKey(f, example)
		checkReadable(t, file)
		if problems != nil {
			t.Error(problems)
		}
	}
}

// example prefers text, so that a typed key that is taken for text fails to read.
func example(k cloudconfig.Kind) string {
	candidates := append([]string{"text", "7", "true", "5s", "http://a", "configDrive"}, strings.Fields(k.Want)...)
	for _, value := range candidates {
		if k.Parse == nil {
			return value
		} else if _, ok := k.Parse(value); ok {
			return value
		}
	}
	return ""
}

func TestProblems(t *testing.T) {
	extra := func(s string) string { return passwordLogin + "CLOUD_CONFIG:\n  " + s }
	const override = "{Service: s, Region: r, URL: u, SigningRegion: r}"
	for _, c := range []struct {
		on        cloud.Name
		env, want string
	}{
		{openstack.Name, extra("Global: {project-id: a}"),
			"error kube-env:7: CLOUD_CONFIG: the cloud controller that reads /etc/kubernetes/cloud-config.conf " +
				"would drop or refuse the key project-id in [Global]; did you mean tenant-id?"},
		{openstack.Name, extra("Global: {auth_url: a}"), "did you mean auth-url?"},
		{openstack.Name, extra("LoadBalancer: {use-octavia: true}"), "use-octavia in [LoadBalancer]; remove it"},
		{openstack.Name, extra("LoadBalancer: {lb-version: v1}"), "must be v2"},
		{openstack.Name, extra("LoadBalancer: {monitor-delay: 5}"), "a duration"},
		{openstack.Name, extra("LoadBalancer: {enabled: hunter2}"), "true or false"},
		{openstack.Name, extra("LoadBalancerClass: {subnet-id: a}"), "needs a name"},
		{openstack.Name, extra("Routes: {router-id: a}"), "ignore the section Routes"},
		{openstack.Name, extra(`Global "two": {region: a}`), "remove the name"},
		{openstack.Name, extra("Global: {password: a,hunter2}"), "the key on this line"},
		{openstack.Name, extra("Global: {password: [hunter2]}"), "put the value in quotes"},
		{openstack.Name, extra("Global: {password: !hunter2 a}"), "put the value in quotes"},
		{openstack.Name, extra("Global: password=hunter2"), "mapping of keys"},
		{openstack.Name, extra("password=hunter2"), "mapping of sections"},
		{openstack.Name, extra(`"[Global]\npassword=hunter2"`), "error kube-env:6: CLOUD_CONFIG"},
		{openstack.Name, "CLOUD_CONFIG: {Route: {router-id: a}}", "set OS_AUTH_URL"},
		{openstack.Name, "OS_USERNAME: alice", "warning kube-env:1: OS_USERNAME: has no effect"},
		{cloud.None, passwordLogin + "OS_PASSWORD: [hunter2]", "put it in quotes"},
		{cloud.None, passwordLogin + `OS_PASSWORD: "hunter2\r"`, "carriage return"},
		{cloud.None, passwordLogin + `OS_PASSWORD: "hunter2\n"`,
			"warning kube-env:6: OS_PASSWORD: ends with a line break"},
		{cloud.None, passwordLogin + "OS_AUTH_URL: alice:hunter2@keystone", "must be a URL"},
		{cloud.None, passwordLogin + "OS_PROJECT_ID: p2",
			"warning kube-env:4: OS_TENANT_ID: is ignored, as it differs from OS_PROJECT_ID"},
		{cloud.None, passwordLogin + "OS_DOMAIN_ID: d", "error kube-env:6: OS_DOMAIN_ID: cannot log in"},
		{cloud.None, "CLOUD_CONFIG: {Global: {VPC: a}}", "warning kube-env:1: CLOUD_CONFIG: is used only on"},
		{cloud.None, "CLOUD_CONFIG: {Global: {VPC: a, SubnetIDs: b}}", "did you mean SubnetID?"},
		{gce.Name, "MULTIZONE: perhaps", "MULTIZONE: multizone in [global] must be true or false"},
		{aws.Name, "CLOUD_CONFIG: {Global: {route-table-id: a}}", "did you mean RouteTableID?"},
		{aws.Name, "CLOUD_CONFIG: {ServiceOverride: {a: {Service: s}}}", "needs all of"},
		{aws.Name, "CLOUD_CONFIG: {ServiceOverride: {a: " + override + ", b: " + override + "}}", "repeats"},
	} {
		files, problems := render(c.on, parsed(t, c.env))
		if len(problems) != 1 {
			t.Errorf("%s gave %v", c.env, []problem.Problem(problems))
			continue
		}
		got := fmt.Sprint(problems[0].Severity, " ", problems[0])
		if !strings.Contains(got, c.want) || strings.Contains(got, "hunter2") ||
			(problems.Err() != nil && files != nil) {
			t.Errorf("%s gave %d files and %q, want %q", c.env, len(files), got, c.want)
		}
	}
}

func TestSecretsAreMarked(t *testing.T) {
	var secrets []string
	for _, v := range clouds.ConfigFormats().Variables() {
		if v.Secret {
			secrets = append(secrets, v.Name)
		}
	}
	if want := []string{"OS_PASSWORD", "OS_APPLICATION_CREDENTIAL_SECRET", "TOKEN_BODY"}; !slices.Equal(secrets, want) {
		t.Errorf("got %v, want %v", secrets, want)
	}
}

func checkPassword(t *testing.T, password string) {
	t.Helper()
	vars := parsed(t, passwordLogin)
	vars["OS_PASSWORD"] = kubeenv.Var{Value: password}
	files, problems := render(openstack.Name, vars)
	bad := password == "" || strings.ContainsAny(password, "\r\x00") || !utf8.ValidString(password)
	if bad != (problems.Err() != nil) {
		t.Fatalf("%q gave %v", password, problems)
	} else if bad {
		return
	}
	if got := readBack[openStackFile](t, files[0].Data).Global; got.Password != password || got.Username != "alice" {
		t.Fatalf("%q came back as %+v", password, got)
	}
}

func TestQuoting(t *testing.T) {
	var vectors []struct{ Value, Encoded string }
	data, _ := os.ReadFile("testdata/quoting.json")
	if err := json.Unmarshal(data, &vectors); err != nil {
		t.Fatal(err)
	}
	for _, v := range vectors {
		checkPassword(t, v.Value)
		if got := cloudconfig.Quote(v.Value); got != v.Encoded {
			t.Errorf("%q became %s, want %s", v.Value, got, v.Encoded)
		}
	}
}

func TestAnyPasswordSurvives(t *testing.T) {
	random, awkward := rand.New(rand.NewPCG(1, 2)), []rune("\\\"'#;=[] \t\nntb\u00a0\u2028\ufeff\ufffd")
	for range 5000 {
		password := make([]rune, 1+random.IntN(12))
		for i := range password {
			runes := []rune{awkward[random.IntN(len(awkward))], random.Int32N(256), random.Int32N(utf8.MaxRune)}
			password[i] = runes[random.IntN(3)]
		}
		checkPassword(t, string(password))
	}
}

func FuzzPassword(f *testing.F) {
	for _, seed := range []string{" ", `a\`, "a\r", "\xff", "x\nregion=y"} {
		f.Add(seed)
	}
	f.Fuzz(checkPassword)
}

func FuzzCloudConfig(f *testing.F) {
	f.Add(`{Global: {Region: "a\tb"}, 'LoadBalancerClass "a"': {subnet-id: b}}`)
	f.Add("global:\n  node-tags: [a, b]\n  regional: on\n")
	f.Add("ServiceOverride: {a: {Service: s, Region: r, URL: u, SigningRegion: r}}")
	f.Fuzz(func(t *testing.T, extra string) {
		for on, env := range map[cloud.Name]string{gce.Name: "A: b", aws.Name: "A: b", openstack.Name: passwordLogin} {
			vars := parsed(t, env)
			vars["CLOUD_CONFIG"] = kubeenv.Var{Value: extra}
			files, _ := render(on, vars)
			for _, file := range files {
				checkReadable(t, file)
			}
		}
	})
}
