package lab_test

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/go-jose/go-jose/v4/jwt"

	"nodeagent/internal/upstream"
	"nodeagent/test/lab"
)

const (
	masterGroup = "orchard-master-1"
	poolGroup   = "orchard-pool-default-" + labZone
	labZone     = "us-east-1a"
	applyAll    = "tofu apply -auto-approve -parallelism=30"
	planNothing = "tofu plan -detailed-exitcode"
	jwksPath    = "/openid/v1/jwks"
)

func (m *moto) configure(flags, variables string) *configuration {
	c := m.world.configure("--cloud aws "+flags, m.environment()...)
	image := m.shell("aws ec2 describe-images --query 'Images[0].ImageId'")
	c.write("terraform.tfvars",
		fmt.Sprintf("region = \"us-east-1\"\nimage = %q\nadmin_cidrs = [\"203.0.113.7/32\"]\n%s\n", image, variables))
	return c
}

// inventory lists all that moto has of the kinds that the configuration and the controller make.
// Its volumes are all encrypted, unlike the root volume that moto gives each VM.
const inventory = `
aws ec2 describe-instances --filters Name=instance-state-name,Values=running \
	--query Reservations[].Instances[].InstanceId
aws ec2 describe-volumes --query 'Volumes[?Encrypted].VolumeId'
aws ec2 describe-vpcs --query Vpcs[].VpcId
aws ec2 describe-subnets --query Subnets[].SubnetId
aws ec2 describe-security-groups --query SecurityGroups[].GroupId
aws ec2 describe-route-tables --query RouteTables[].RouteTableId
aws ec2 describe-addresses --query Addresses[].AllocationId
aws ec2 describe-nat-gateways --filter Name=state,Values=available --query NatGateways[].NatGatewayId
aws ec2 describe-launch-templates --query LaunchTemplates[].LaunchTemplateId
aws autoscaling describe-auto-scaling-groups --query AutoScalingGroups[].AutoScalingGroupName
aws elb describe-load-balancers --query LoadBalancerDescriptions[].LoadBalancerName
aws elbv2 describe-load-balancers --query LoadBalancers[].LoadBalancerName
aws logs describe-log-groups --query logGroups[].logGroupName
aws iam list-roles --query Roles[].RoleName
aws iam list-open-id-connect-providers --query OpenIDConnectProviderList[].Arn
aws route53 list-hosted-zones --query HostedZones[].Name
aws s3api list-buckets --query Buckets[].Name`

// followNames gives the lab the private names and the API's balancer, as moto has them.
func (m *moto) followNames() {
	const records = `aws route53 list-resource-record-sets \
		--hosted-zone-id $(aws route53 list-hosted-zones --query 'HostedZones[0].Id') --query `
	masters := m.shell(records + `"ResourceRecordSets[?Type=='A' && ResourceRecords].[Name,ResourceRecords[0].Value]"`)
	for record := range slices.Chunk(strings.Fields(masters), 2) {
		m.Resolve(strings.TrimSuffix(record[0], "."), record[1])
	}
	alias := strings.Fields(m.shell(records + "'ResourceRecordSets[?AliasTarget].[Name,AliasTarget.DNSName]'"))
	balancer := m.shell(fmt.Sprintf(
		`aws elbv2 describe-load-balancers --query "LoadBalancers[?DNSName=='%s'].LoadBalancerArn"`,
		strings.TrimSuffix(alias[1], ".")))
	listeners := strings.Fields(m.shell("aws elbv2 describe-listeners --load-balancer-arn " + balancer +
		" --query 'Listeners[].[Port,DefaultActions[0].TargetGroupArn]'"))
	for listener := range slices.Chunk(listeners, 2) {
		targets := m.shell("aws elbv2 describe-target-health --target-group-arn " + listener[1] +
			" --query 'TargetHealthDescriptions[].Target.[Id,Port]' | tr '\t' :")
		m.must(m.Balance(listener[0], strings.Fields(targets)...))
	}
	m.Resolve(strings.TrimSuffix(alias[0], "."), lab.Balancer)
}

func nodeName(h *lab.Host) string { return h.Name + ".ec2.internal" }

// applyOnAWS applies a configuration to moto, with a pool of one to three nodes and further variables. Its masters
// leave outdated VMs alone.
func (m *moto) applyOnAWS(variables string) *configuration {
	c := m.configure("", `network_cidr = "10.77.0.0/24"
		zones = ["`+labZone+`"]
		pools = { default = { min = 1, max = 3 } }
		`+variables)
	c.run("sed -i /^REPLACE_OUTDATED_VMS:/d master.kube-env")
	c.add("master.kube-env", lab.WithDNS)
	c.add("node.kube-env", shortSoak)
	c.run(applyAll)
	return c
}

// newFleet serves what hosts need of an applied configuration, and the images of some further add-ons.
func (m *moto) newFleet(c *configuration, addons ...upstream.Image) *fleet {
	f := &fleet{gate: m.newGate(c.bucket()), hosts: map[string]*lab.Host{}, disks: map[string]string{}}
	f.images = m.serveAddons(f.gate, addons...)
	var names []string
	for _, service := range []string{"ec2", "sts", "autoscaling", "kms", f.bucket + ".s3", f.bucket + "-issuer.s3"} {
		names = append(names, service+".us-east-1.amazonaws.com")
	}
	m.must(m.ServeWeb(f.gate, names...))
	m.followNames()
	m.showTheControllersErrors()
	return f
}

// upOnAWS boots a master and two nodes from what has been applied, with all the add-ons that it turns on.
func (m *moto) upOnAWS(c *configuration) (_ *fleet, nodes []*lab.Host) {
	f := m.newFleet(c, upstream.EBSDriver, upstream.CSIProvisioner, upstream.CSIAttacher,
		upstream.CSIResizer, upstream.CSIRegistrar, upstream.Autoscaler)
	f.nodeFiles = m.withDNS()
	m.ask("autoscaling", "SetDesiredCapacity", nil, "AutoScalingGroupName", poolGroup, "DesiredCapacity", "2")
	nodes = f.follow(poolGroup)
	f.followVolume(f.follow(masterGroup)[0])
	for _, h := range f.hosts {
		m.healthy(h)
	}
	m.eventually(m.master, "kubectl get nodes -o yaml | { ! grep uninitialized; }")
	m.eventually(m.master, "kubectl get nodes -l node-restriction.kubernetes.io/pool=default",
		nodeName(nodes[0]), nodeName(nodes[1]))
	m.eventually(m.master, "nodeagent status | grep Kubelets:", " verified")
	m.followRoutes(f.hosts)
	return f, nodes
}

// podRoles returns the manual's example, without the managed policy, which moto lacks.
func (w *world) podRoles() string {
	return strings.ReplaceAll(w.block("aws.md", "service_account_roles"), "policy_arns", "# policy_arns")
}

func TestFromNothingOnAWS(t *testing.T) {
	fullOnly(t)
	w := newWorld(t)
	m := w.startMoto()
	before := strings.Fields(m.shell(inventory))
	c := m.applyOnAWS(w.podRoles())
	f, nodes := m.upOnAWS(c)
	w.ok(w.master.RunWebPod("one", nodeName(nodes[0])))
	w.ok(w.master.RunWebPod("two", nodeName(nodes[1])))
	w.must(w.master.AwaitFetch("one", "http://two.default", "two"))
	w.kubectl("patch", "service", "one", "-p", `{"spec": {"type": "LoadBalancer"}}`)
	w.eventually(w.master, "kubectl get service one", "elb.amazonaws.com")
	m.checkAPodsToken(c, nodeName(nodes[0]))
	w.checkTheAdministrator(c)
	c.run(planNothing)

	c.add("pools/default.kube-env", "NODE_LABELS+: fruit=pear\n")
	c.run(applyAll)
	w.equal("the VMs that an edit has replaced", fmt.Sprint(len(f.follow(poolGroup))), "0")
	w.eventually(w.master, "kubectl get nodes -l fruit=pear", nodeName(nodes[0]), nodeName(nodes[1]))

	w.eventually(w.master, "nodeagent fleet status "+asAdmin)
	f.checkAHalt(c)
	f.addAnAddon(c)

	image := f.applyANewImage(c)
	newer := f.replaceByTheHook(nodes[1])
	w.eventually(w.master, "nodeagent fleet status default "+asAdmin+" >/root/status; tr -s ' ' </root/status",
		"1 on "+image, "default 2 1 done "+image) // One of the two VMs is up to date.
	f.terminate(newer, true)
	w.eventually(w.master, "kubectl get nodes | { ! grep "+nodeName(newer)+"; }")
	w.until("its route to go", func() error {
		return has(m.shell("aws ec2 describe-route-tables --query 'length(RouteTables[].Routes[?InstanceId][])'"), "2")
	})

	f.replaceTheMaster()
	w.eventually(w.master, "nodeagent fleet status masters --json "+asAdmin, image)
	w.must(w.master.AwaitFetch("one", "http://one.default", "one"))
	f.shutDown(c)
	m.tearDown(c, before)
	w.equal("what the bucket keeps",
		m.shell("aws s3 ls --recursive "+c.bucket()+" | awk '{print $4}' | sed 's|^etcd/.*|etcd|' | uniq"),
		"etcd\nkeys/public/ca.kube-env\nkeys/sealed.json\nmasters/own.yaml")
	m.comeBack(c)
	m.followNames()
	f.followVolume(f.follow(masterGroup)[0])
	w.eventually(w.master, "kubectl get secret diary -o yaml", base64.StdEncoding.EncodeToString([]byte("kept")))
	w.healthy(w.master)
	w.until("the token keys", func() error { return m.fetchAsAnyone(c.run("tofu output -raw issuer")+jwksPath, nil) })
}

func (m *moto) fetchAsAnyone(url string, into any) error {
	req, err := http.NewRequestWithContext(m.t.Context(), http.MethodGet, url, nil)
	m.must(err)
	req.URL.Scheme, req.URL.Host = "http", strings.TrimPrefix(motoURL, "http://")
	resp, err := m.transport().RoundTrip(req)
	m.must(err)
	defer resp.Body.Close()
	if resp.StatusCode != http.StatusOK {
		return fmt.Errorf("%s: %s", url, resp.Status)
	} else if into == nil {
		return nil
	}
	return json.NewDecoder(resp.Body).Decode(into)
}

// podToken returns the one that a pod of a ServiceAccount in the namespace default is given for an audience.
func (w *world) podToken(node, account, audience string) string {
	w.must(w.master.Apply(fmt.Sprintf(`{apiVersion: v1, kind: ServiceAccount, metadata: {name: %[1]s, namespace: %[2]s}}
---
{apiVersion: v1, kind: Pod, metadata: {name: holder, namespace: %[2]s}, spec: {nodeName: %s, serviceAccountName: %[1]s,
containers: [{name: c, image: '%[4]s', args: [-c, 'sleep 999'], volumeMounts: [{name: c, mountPath: /c}]}],
volumes: [{name: c, projected: {sources: [{serviceAccountToken: {path: token, audience: '%s'}}]}}]}}`,
		account, "default", node, lab.BusyboxImage, audience)))
	w.kubectl("wait", "--for=condition=Ready", "--timeout=2m", "pod/holder")
	return w.kubectl("exec", "holder", "--", "cat", "/c/token")
}

func (w *world) verifyToken(text string, keys jose.JSONWebKeySet, algs []jose.SignatureAlgorithm, want jwt.Expected) {
	token, err := jwt.ParseSigned(text, algs)
	w.must(err)
	var claims jwt.Claims
	w.must(token.Claims(keys, &claims))
	w.must(claims.Validate(want))
}

// checkAPodsToken does as STS would: it knows only what IAM has, and what anyone can read.
func (m *moto) checkAPodsToken(c *configuration, node string) {
	role := "--role-name " + c.bucket() + "-pod-reports"
	var trust struct {
		Principal struct{ Federated string }
		Condition struct{ StringEquals map[string]string }
	}
	m.must(json.Unmarshal([]byte(m.shell(
		"aws iam get-role --output json --query Role.AssumeRolePolicyDocument.Statement[0] "+role)), &trust))
	provider := strings.Fields(m.shell("aws iam get-open-id-connect-provider --query '[Url,ClientIDList[0]]' " +
		"--open-id-connect-provider-arn " + trust.Principal.Federated))
	var discovery struct {
		Issuer     string
		Keys       string                    `json:"jwks_uri"`
		Algorithms []jose.SignatureAlgorithm `json:"id_token_signing_alg_values_supported"`
	}
	var keys jose.JSONWebKeySet
	m.must(m.fetchAsAnyone("https://"+provider[0]+"/.well-known/openid-configuration", &discovery))
	m.must(m.fetchAsAnyone(discovery.Keys, &keys))
	m.equal("the issuer", discovery.Issuer, "https://"+provider[0])
	m.equal("the audience", trust.Condition.StringEquals[provider[0]+":aud"], provider[1])
	subject := trust.Condition.StringEquals[provider[0]+":sub"]
	m.contains(subject, "system:serviceaccount:")
	m.verifyToken(m.podToken(node, "reporter", "sts.amazonaws.com"), keys, discovery.Algorithms,
		jwt.Expected{Issuer: discovery.Issuer, Subject: subject, AnyAudience: provider[1:], Time: time.Now()})
}

// checkTheAdministrator logs in as the outputs say, at a name that is not in the server's certificate.
func (w *world) checkTheAdministrator(c *configuration) {
	c.run(`eval "$(tofu output -raw kubeconfig_command)"`)
	w.must(w.master.Write("/root/admin", c.read("admin.kubeconfig")))
	const kubectl = "kubectl --kubeconfig /root/admin "
	server := w.sh(w.master, kubectl+"config view -o jsonpath={..server}")
	w.contains(server, "orchard-public")
	w.sh(w.master, "echo "+lab.Balancer+" "+strings.Split(server[len("https://"):], ":")[0]+" >>/etc/hosts")
	w.contains(w.sh(w.master, kubectl+"get nodes"), w.master.Name)
}

// shutDown takes the first step of a teardown, and ends the hosts.
func (f *fleet) shutDown(c *configuration) {
	f.eventually(f.master, "nodeagent status", c.bucket()+"/etcd/")
	f.sh(f.master, f.block("aws.md", "LoadBalancer\")"))
	for _, h := range f.hosts {
		f.must(h.Kill())
	}
	clear(f.hosts)
}

const keptVolumes = "aws ec2 describe-volumes --filters Name=tag-key,Values=nodeagent/master-of " +
	"Name=status,Values=available --query 'Volumes[?Encrypted].VolumeId'"

// tearDown follows the manual. before is the inventory from before the first apply.
func (m *moto) tearDown(c *configuration, before []string) {
	const protection = `for lb in $(aws elbv2 describe-load-balancers --query LoadBalancers[].LoadBalancerArn); do
		aws elbv2 describe-load-balancer-attributes --load-balancer-arn $lb; done`
	m.contains(m.shell(protection), "deletion_protection.enabled\ttrue")
	c.refuses("tofu destroy -auto-approve", "prevent_destroy")
	const unasked = "export TF_CLI_ARGS_apply=-auto-approve TF_CLI_ARGS_destroy=-auto-approve\n"
	c.run(unasked + m.block("aws.md", "deletion_protection=false"))
	m.shell(protection + " | { ! grep 'deletion_protection.enabled.true'; }") // moto would delete it even so.
	c.run(unasked + m.block("aws.md", "tofu destroy"))
	left := slices.DeleteFunc(strings.Fields(m.shell(inventory)), func(name string) bool {
		return slices.Contains(before, name)
	})
	m.equal("what is left", fmt.Sprint(left), fmt.Sprint(append(strings.Fields(m.shell(keptVolumes)), c.bucket())))
	m.equal("the key's state",
		m.shell("aws kms describe-key --query KeyMetadata.KeyState --key-id alias/"+c.bucket()), "Enabled")
}

// comeBack creates a cluster that has been torn down again, by the manual.
func (m *moto) comeBack(c *configuration) {
	const kept = keptVolumes + "; aws kms list-keys --query 'sort(Keys[].KeyArn)'"
	before := m.shell(kept)
	c.refuses("tofu apply -auto-approve -target module.cluster.aws_kms_key.kept "+
		"-target module.cluster.aws_ebs_volume.kept", "BucketAlready")
	c.run("export TF_CLI_ARGS_apply='-auto-approve -parallelism=30'\n" + m.block("aws.md", "tofu import") + planNothing)
	m.equal("the volumes and the keys", m.shell(kept), before)
	userData, err := base64.StdEncoding.DecodeString(m.template(masterGroup).UserData)
	m.must(err)
	m.contains(string(userData), m.shell("aws ec2 describe-volumes --query 'Volumes[?Encrypted].VolumeId' "+
		"--filters Name=tag:Name,Values="+masterGroup+" Name=status,Values=available"))
}

// waysOut prints the route table and the NAT gateway of each private subnet, by zone.
const waysOut = `for zone in a b c; do
	subnet=$(aws ec2 describe-subnets --filters Name=tag:Name,Values=orchard-private-us-east-1$zone \
		--query Subnets[].SubnetId)
	aws ec2 describe-route-tables --filters Name=association.subnet-id,Values=$subnet \
		--query 'RouteTables[].[RouteTableId,Routes[?NatGatewayId] | [0].NatGatewayId]'
done`

// podTables returns the route tables in which the masters are told to keep the pods' routes.
func (m *moto) podTables(c *configuration) []string {
	document := m.shell("aws s3 cp s3://" + c.bucket() + "/masters/cloud.kube-env -")
	return regexp.MustCompile(`rtb-\w+`).FindAllString(document, -1)
}

func TestGrowingAndTearingDownOnAWS(t *testing.T) {
	fullOnly(t)
	w := newWorld(t)
	m := w.startMoto()
	before := strings.Fields(m.shell(inventory))
	c := m.configure("", w.podRoles())
	c.run(applyAll)
	shared, tables := strings.Split(m.shell(waysOut), "\n"), m.podTables(c)
	w.equal("the zones' ways out", fmt.Sprint(shared[1:]), fmt.Sprint([]string{shared[0], shared[0]}))

	c.add("master.kube-env", "INITIAL_ETCD_CLUSTER: master-1.orchard.k8s.internal,master-2.orchard.k8s.internal,"+
		"master-3.orchard.k8s.internal\n")
	w.contains(c.run(applyAll), " 0 destroyed")
	own := m.shell(waysOut)
	w.equal("the first zone's way out", strings.Split(own, "\n")[0], shared[0])
	w.equal("the tables and gateways", fmt.Sprint(len(slices.Compact(slices.Sorted(strings.FieldsSeq(own))))), "6")
	// The zones have moved to tables that had the pods' routes already.
	w.equal("the zones' tables", fmt.Sprint(regexp.MustCompile(`rtb-\w+`).FindAllString(own, -1)), fmt.Sprint(tables))
	w.equal("the tables for pods' routes", fmt.Sprint(m.podTables(c)), fmt.Sprint(tables))
	w.contains(c.run("tofu output -json"), tables[2], "orchard-pool-default-us-east-1c", c.bucket()+"-pool-default",
		m.template(poolGroup).Group)
	w.equal("the flow log", m.shell("aws ec2 describe-flow-logs --query FlowLogs[].TrafficType"), "REJECT")

	c.scan(c.run(planNothing + " -out ../applied.tfplan >&2; tofu show -json ../applied.tfplan"))
	m.tearDown(c, before)
	m.comeBack(c)
}

// company makes a network and a default key for EBS, as a company might have them. It prints the IDs of four route
// tables, and then the variable that names the network. The first table is the main one, which the third subnet uses.
const company = `
aws ec2 modify-ebs-default-kms-key-id --kms-key-id $(aws kms create-key --query KeyMetadata.Arn) >&2
vpc=$(aws ec2 create-vpc --cidr-block 172.20.0.0/16 --query Vpc.VpcId)
aws ec2 modify-vpc-attribute --vpc-id $vpc --enable-dns-hostnames
aws ec2 associate-vpc-cidr-block --vpc-id $vpc --cidr-block 100.70.0.0/16 >&2
table() { aws ec2 create-route-table --vpc-id $vpc --query RouteTable.RouteTableId; }
subnet() {
	id=$(aws ec2 create-subnet --vpc-id $vpc --cidr-block 172.20.$1.0/24 --availability-zone us-east-1$2 \
		--query Subnet.SubnetId)
	[ -z "$3" ] || aws ec2 associate-route-table --subnet-id $id --route-table-id $3 >&2
	echo \"$id\"
}
main=$(aws ec2 describe-route-tables --filters Name=vpc-id,Values=$vpc --query RouteTables[].RouteTableId)
a=$(table) b=$(table)
echo $main $a $b $(table)
echo "existing_network = {
	vpc_id = \"$vpc\", private_subnet_ids = [$(subnet 1 a $a), $(subnet 2 b $b), $(subnet 3 d '')]
}"`

func TestThreeMastersInAnExistingNetworkOnAWS(t *testing.T) {
	fullOnly(t)
	w := newWorld(t)
	m := w.startMoto()
	ids, network, _ := strings.Cut(m.shell(company), "\n")
	tables := strings.Fields(ids)
	c := m.configure("--master api.example.com:6443 --masters a.example.com,b.example.com,c.api.example.com",
		network+"\n"+w.block("aws.md", "spot"))
	c.write("pools/batch.kube-env", w.block("aws.md", "NODE_TAINTS"))
	c.refuses("tofu plan", "public_subnet_ids, or set public_api = false", "Set grant_ebs_key = true")
	// Administrators with only private addresses have not asked for a public load balancer.
	c.write("terraform.tfvars", strings.Replace(c.read("terraform.tfvars"), "203.0.113.7/32", "172.20.9.0/24", 1))
	c.add("terraform.tfvars", "grant_ebs_key = true\n")
	c.refuses(`tofu plan -var route_quota=20 -var 'bucket_admins=["arn:aws:iam::210987654321:role/ci"]'`,
		"route_quota is 20", "network add-on", "would lock you out", "must be in the cluster's account")
	c.run(`sed -i 's|10.64.0.0/14|100.64.0.0/10|' *.kube-env`)
	c.refuses("tofu plan", "100.70.0.0/16", "overlaps the documents' 100.64.0.0/10")
	c.run(`sed -i 's|100.64.0.0/10|10.64.0.0/14|' *.kube-env`)
	const boundary = "arn:aws:iam::123456789012:policy/Boundary"
	m.shell(`aws iam create-policy --policy-name Boundary --policy-document \
		'{"Version": "2012-10-17", "Statement": [{"Effect": "Allow", "Action": "*", "Resource": "*"}]}'`)
	c.add("terraform.tfvars", `permissions_boundary = "`+boundary+`"`+"\n")
	const people = "arn:aws:iam::123456789012:role/People"
	c.add("terraform.tfvars", fmt.Sprintf(
		"admin_identities = { %q = [\"nodeagent:admins\"] }\nbucket_admins = [%q, %q]\nplanners = [%q]\n",
		people, m.shell("aws sts get-caller-identity --query Arn"), ssoRole+"0123456789abcdef", roleOf("Planner")))
	c.run(applyAll + "; " + planNothing)
	c.write("cloud.kube-env", m.shell("aws s3 cp s3://"+c.bucket()+"/masters/cloud.kube-env -"))
	w.contains(c.run("nodeagent validate --cloud aws cloud.kube-env master.kube-env; cat cloud.kube-env"), people)
	w.equal("the load balancers",
		m.shell("aws elbv2 describe-load-balancers --query LoadBalancers[].Scheme"), "internal")
	if m.fetchAsAnyone(c.run("tofu output -raw issuer")+"/.well-known/openid-configuration", nil) == nil {
		t.Error("the issuer's bucket is public, although no pod has a role")
	}
	w.equal("the tables for pods' routes", fmt.Sprint(m.podTables(c)), fmt.Sprint(append(tables[1:3:3], tables[0])))
	w.contains(m.shell("aws kms list-grants --key-id $(aws ec2 get-ebs-default-kms-key-id)"),
		"AWSServiceRoleForAutoScaling", "CreateGrant")
	w.contains(m.shell("aws iam get-role --role-name "+c.bucket()+"-masters"), boundary)
	m.checkWhatIsKeptFromWhom(c, tables[:3], tables[3])

	w.equal("the masters' zones",
		m.shell("aws ec2 describe-volumes --filters Name=tag-key,Values=nodeagent/master-of "+
			"--query 'sort(Volumes[?Encrypted].AvailabilityZone)'"), "us-east-1a\tus-east-1b\tus-east-1d")
	userData, err := base64.StdEncoding.DecodeString(m.template("orchard-b").UserData)
	w.must(err)
	c.write("b.user-data", string(userData))
	w.contains(c.run("nodeagent validate --cloud aws cloud.kube-env master.kube-env b.user-data; cat b.user-data"),
		"b.example.com")
	const groups = "aws autoscaling describe-auto-scaling-groups "
	w.contains(m.shell(groups+"--query 'AutoScalingGroups[].[AutoScalingGroupName,AvailabilityZones[0],MaxSize]'"),
		"batch-us-east-1a\tus-east-1a\t7", "batch-us-east-1b\tus-east-1b\t7", "batch-us-east-1d\tus-east-1d\t6")
	w.contains(m.shell(groups+"--auto-scaling-group-names orchard-pool-batch-us-east-1b "+
		"--query 'AutoScalingGroups[0].Tags[].[Key,Value]'"), "k8s.io/cluster-autoscaler/enabled",
		"node-template/label/pool\tbatch", "node-template/taint/batch\ttrue:NoSchedule")

	const vms = "aws ec2 describe-instances --query 'Reservations[].Instances[].[InstanceId,State.Name]'"
	before, image := m.shell(vms), m.shell("aws ec2 describe-images --query 'Images[1].ImageId'")
	c.write("terraform.tfvars",
		strings.Replace(c.read("terraform.tfvars"), "vpc_id", `route_table_id = "`+tables[3]+`", vpc_id`, 1))
	w.contains(c.run(applyAll+" -var image="+image), "0 added", "0 destroyed")
	w.equal("the VMs after a new image", m.shell(vms), before)
	w.contains(fmt.Sprint(m.podTables(c)), tables...)
	c.run(applyAll + ` -var 'tags={team="fruit"}' -target module.cluster.aws_launch_template.pool`)
	w.contains(m.shell("aws ec2 describe-launch-template-versions --launch-template-name orchard-pool-batch "+
		"--versions '$Latest' --query 'LaunchTemplateVersions[0].LaunchTemplateData.TagSpecifications'"),
		"volume", "fruit")
	c.add("master.kube-env", "INITIAL_ETCD_CLUSTER: a.example.com\n")
	c.refuses("tofu plan", "prevent_destroy")
}
