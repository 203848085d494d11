package lab_test

import (
	"bytes"
	"context"
	"encoding/base64"
	"encoding/xml"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httputil"
	"net/url"
	"os"
	"os/exec"
	"strings"
	"testing"

	"nodeagent/internal/metadata/clouds"
	"nodeagent/test/fakecloud"
	"nodeagent/test/lab"
	"nodeagent/test/tools"
)

func TestTheControllersObjectsAreAccepted(t *testing.T) {
	for cloud, lines := range map[string]string{
		fakecloud.GCE: "NODE_TAGS: lab\n",
		fakecloud.OpenStack: "OS_AUTH_URL: https://keystone.test/v3\nOS_APPLICATION_CREDENTIAL_ID: id\n" +
			"OS_APPLICATION_CREDENTIAL_SECRET: hush\nNETWORK_PROVIDER: cni\n", // so the master is not Ready
	} {
		t.Run(cloud, func(t *testing.T) {
			w := newWorld(t)
			lines += "ENABLE_CLOUD_CONTROLLER: true\nCLOUD_CONTROLLER_IMAGE: " + lab.BusyboxImage
			w.master = w.up(lab.Spec{Name: "master", Cloud: cloud, UserData: w.docs.Master + lines})
			w.contains(w.field("node/master", ".spec.taints"), "uninitialized")
			// All is in place but the program, which this image lacks.
			w.eventually(w.master, "kubectl -n kube-system describe pods",
				"cloud-controller-manager", "not found in $PATH")
			const can = "kubectl auth can-i -n kube-system " +
				"--as system:serviceaccount:kube-system:nodeagent-cloud-controller "
			w.sh(w.master, can+"delete nodes; "+can+"update leases/cloud-controller-manager; ! "+can+"get secrets")
		})
	}
}

const (
	motoURL       = "http://" + lab.Gateway + ":5000"
	controllerLog = "/var/log/pods/*cloud*/*/*"
)

// moto is an imitation of AWS's API on the switch.
type moto struct {
	*world
	bin string
}

func (w *world) startMoto() *moto {
	bin, err := tools.Moto(w.t.Context())
	w.must(err)
	w.must(w.Start(exec.CommandContext(w.t.Context(), bin+"/moto_server", "-H", lab.Gateway, "-p", "5000")))
	m := &moto{w, bin}
	w.until("moto", func() error { return m.call("ec2", describeRoutes, new(struct{})) })
	return m
}

// shell runs a script on the switch, where the command aws reaches moto.
func (m *moto) shell(script string) (out string) {
	m.t.Helper()
	cmd := exec.CommandContext(m.t.Context(), "sh", "-euc", script)
	cmd.Env = []string{
		"PATH=" + m.bin + ":/usr/bin:/bin", "HOME=" + m.Dir, "AWS_ENDPOINT_URL=" + motoURL, "AWS_REGION=us-east-1",
		"AWS_DEFAULT_REGION=us-east-1", "AWS_ACCESS_KEY_ID=made-up", "AWS_SECRET_ACCESS_KEY=made-up",
		"AWS_EC2_METADATA_DISABLED=true", "AWS_DEFAULT_OUTPUT=text",
	}
	m.must(m.OnSwitch(func() (err error) {
		out, err = tools.Output(cmd)
		return err
	}))
	return strings.TrimSpace(out)
}

func (m *moto) transport() http.RoundTripper {
	return &http.Transport{DialContext: m.Dial, DisableKeepAlives: true}
}

// ServeHTTP is moto, but gives a new balancer the health check that ELB does. The controller crashes without one.
func (m *moto) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	body, _ := io.ReadAll(r.Body) // then moto refuses it
	form, _ := url.ParseQuery(string(body))
	r.Body = io.NopCloser(bytes.NewReader(body))
	to, _ := url.Parse(motoURL)
	proxy := httputil.NewSingleHostReverseProxy(to)
	proxy.Transport = m.transport()
	if form.Get("Action") == "CreateLoadBalancer" {
		proxy.ModifyResponse = func(*http.Response) error {
			return m.call("elasticloadbalancing", "Version=2012-06-01&Action=ConfigureHealthCheck&LoadBalancerName="+
				form.Get("LoadBalancerName")+"&HealthCheck.Target=TCP:80&HealthCheck.Interval=30&HealthCheck.Timeout=5"+
				"&HealthCheck.UnhealthyThreshold=2&HealthCheck.HealthyThreshold=10", new(struct{}))
		}
	}
	proxy.ServeHTTP(w, r)
}

const describeRoutes = "Version=2016-11-15&Action=DescribeRouteTables"

func (m *moto) call(service, query string, into any) error {
	req, _ := http.NewRequestWithContext(m.t.Context(), http.MethodGet, motoURL+"/?"+query, nil)
	req.Header.Set("Authorization", "AWS4-HMAC-SHA256 Credential=made-up/20260101/us-east-1/"+service+"/aws4_request")
	resp, err := m.transport().RoundTrip(req)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	return xml.NewDecoder(resp.Body).Decode(into)
}

// followRoutes gives the switch the routes that moto has to instances, once each host has one.
func (m *moto) followRoutes(hosts map[string]*lab.Host) {
	m.t.Helper()
	m.until("the controller's routes", func() error {
		var answer struct {
			Routes []struct {
				Range    string `xml:"destinationCidrBlock"`
				Instance string `xml:"instanceId"`
			} `xml:"routeTableSet>item>routeSet>item"`
		}
		err, routed := m.call("ec2", describeRoutes, &answer), 0
		for _, r := range answer.Routes {
			if h := hosts[r.Instance]; h != nil {
				routed, err = routed+1, errors.Join(err, m.Route(r.Range, h))
			}
		}
		if err == nil && routed != len(hosts) {
			err = fmt.Errorf("there are %d", routed)
		}
		return err
	})
}

// account makes what cluster new says is needed. Its aws gives each instance the address of a host in the lab.
const account = `
vpc=$(aws ec2 create-vpc --cidr-block 10.77.0.0/16 --query Vpc.VpcId)
SUBNET=$(aws ec2 create-subnet --vpc-id $vpc --cidr-block 10.77.0.0/24 \
	--availability-zone us-east-1a --query Subnet.SubnetId)
ROUTE_TABLE=$(aws ec2 describe-route-tables --filters Name=vpc-id,Values=$vpc --query 'RouteTables[0].RouteTableId')
gateway=$(aws ec2 create-internet-gateway --query InternetGateway.InternetGatewayId)
aws ec2 attach-internet-gateway --vpc-id $vpc --internet-gateway-id $gateway
aws ec2 create-route --route-table-id $ROUTE_TABLE --destination-cidr-block 0.0.0.0/0 --gateway-id $gateway
GROUP=$(aws ec2 create-security-group --vpc-id $vpc --group-name lab --description lab --query GroupId)
IMAGE=$(aws ec2 describe-images --query 'Images[0].ImageId')
MASTER_PROFILE=lab NODE_PROFILE=lab
aws iam create-instance-profile --instance-profile-name lab
aws() {
	[ $2 != run-instances ] || set -- "$@" --private-ip-address 10.77.0.1$(echo $vm | tr -cd 0-9 | grep . || echo 0)
	command aws "$@"
}
`

// serveController returns the file with which a master pulls the real controller under its real name.
func (m *moto) serveController(master *lab.Host) map[string]string {
	path, err := tools.AWSController(m.t.Context())
	m.must(err)
	program, err := os.ReadFile(path)
	m.must(err)
	registry := new(lab.Registry)
	host, name, _ := strings.Cut(clouds.Named(fakecloud.AWS).Controller.Image(37), "/")
	registry.Image(name, map[string]any{
		"Entrypoint": []string{"/controller"},
		"Env": []string{
			"AWS_ENDPOINT_URL=" + m.ok(m.Serve(m)), "AWS_EC2_METADATA_SERVICE_ENDPOINT=" + master.MetadataURL,
		},
	}, registry.Layer(lab.Archive(map[string]string{"controller": string(program)})))
	return lab.Mirror(host, m.ok(m.Serve(registry)))
}

func TestAWSsController(t *testing.T) {
	fullOnly(t)
	w := newWorld(t, "--cloud=aws")
	m, commands := w.startMoto(), tools.PrintedCommands(w.docs.Advice)
	lastLaunch := commands[strings.LastIndex(commands, "  launch "):]
	m.shell(account + commands + strings.Replace(lastLaunch, "node-1", "node-2", 1))

	hosts, names, ids := map[string]*lab.Host{}, []string{}, []string{}
	for i := range 3 {
		id := m.shell(fmt.Sprintf("aws ec2 describe-instances --filters Name=private-ip-address,Values=10.77.0.1%d "+
			"--query Reservations[].Instances[].InstanceId", i))
		doc, err := base64.StdEncoding.DecodeString(
			m.shell("aws ec2 describe-instance-attribute --attribute userData --query UserData --instance-id " + id))
		w.must(err)
		h := w.launch(lab.Spec{Name: fmt.Sprint("ip-10-77-0-1", i), Cloud: fakecloud.AWS, UserData: string(doc)})
		h.Metadata.Update(func(d *fakecloud.Data) { d.ID, d.Zone = id, "us-east-1a" })
		if i == 0 {
			w.master = h
			for path, text := range m.serveController(h) {
				w.must(h.Write(path, text))
			}
		}
		w.must(h.Boot())
		hosts[id], names, ids = h, append(names, h.Name+".ec2.internal"), append(ids, id)
	}
	t.Cleanup(func() {
		if t.Failed() {
			logs, _ := w.master.Command(context.Background(), "sh", "-c",
				"grep -hA12 ' E[0-9]' "+controllerLog).Output()
			t.Log(string(logs))
		}
	})
	w.eventually(w.master, "kubectl get nodes -o yaml | { ! grep uninitialized; }")
	w.ok(w.master.RunWebPod("one", names[1]))
	w.ok(w.master.RunWebPod("two", names[2]))
	two := "http://" + w.field("pod/two", ".status.podIP")
	if _, err := w.master.Fetch("one", two); err == nil {
		t.Fatal("pods reach each other without the controller's routes")
	}
	m.followRoutes(hosts)
	w.must(w.master.AwaitFetch("one", two, "two"))

	w.kubectl("patch", "service", "one", "-p", `{"spec": {"type": "LoadBalancer"}}`)
	w.eventually(w.master, "kubectl get service one", "elb.amazonaws.com")
	w.contains(m.shell("aws elb describe-load-balancers"), ids[1], ids[2])

	w.must(hosts[ids[2]].Kill())
	m.shell("aws ec2 terminate-instances --instance-ids " + ids[2])
	w.eventually(w.master, "kubectl get nodes | { ! grep "+names[2]+"; }")
	if logs := w.sh(w.master, "cat "+controllerLog); strings.Contains(logs, "is forbidden") {
		t.Error("the controller lacks a right")
	}
}
