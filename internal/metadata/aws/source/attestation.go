package source

import (
	"cmp"
	"context"
	"encoding/json"
	"encoding/xml"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync"
	"time"

	sdk "github.com/aws/aws-sdk-go-v2/aws"

	"nodeagent/internal/metadata/aws"
	"nodeagent/internal/metadata/cloud"
	"nodeagent/internal/metadata/service"
	"nodeagent/internal/text/pattern"
)

// evidence is GetCallerIdentity, signed twice. Whoever may assume a role chooses the session's name, so the
// role's keys show only the role. The keys that EC2 gives every instance for itself show the instance.
type evidence struct{ Role, Instance signature }

// signature is all that a node has a say in. The master builds the rest of the request itself.
type signature struct{ Date, KeyID, Token, Hex string }

const (
	instanceKeys = "identity-credentials/ec2/security-credentials/ec2-instance"
	// instanceRole is what STS calls those keys' role. No IAM role's name has a colon.
	instanceRole = "aws:ec2-instance"

	bindingHeader = "X-Nodeagent-Binding"
	signedHeaders = "content-length;content-type;host;x-amz-date;x-amz-security-token;x-nodeagent-binding"
	dateLayout    = "20060102T150405Z"
)

func whoAmI(ctx context.Context, region, binding string) (query, *http.Request, error) {
	q := query{"sts", region, url.Values{"Action": {"GetCallerIdentity"}, "Version": {"2011-06-15"}}}
	req, err := q.request(ctx)
	if err == nil {
		req.Header.Set(bindingHeader, binding)
	}
	return q, req, err
}

func (s *source) Attestation(ctx context.Context, binding string) ([]byte, error) {
	home, err := s.whereabouts(ctx)
	if err != nil {
		return nil, err
	}
	sign := func(keys sdk.Credentials, err error) (signature, error) {
		q, req, requestErr := whoAmI(ctx, home.Region, binding)
		if err := cmp.Or(err, requestErr); err != nil {
			return signature{}, err
		}
		err = q.sign(req, keys)
		_, hex, _ := strings.Cut(req.Header.Get("Authorization"), "Signature=")
		return signature{req.Header.Get("X-Amz-Date"), keys.AccessKeyID, keys.SessionToken, hex}, err
	}
	role, roleErr := sign(s.credentials(ctx))
	instance, instanceErr := sign(s.keysAt(ctx, instanceKeys))
	if err := cmp.Or(roleErr, instanceErr); err != nil {
		return nil, err
	}
	return json.Marshal(evidence{role, instance})
}

func (s *source) Attest(
	ctx context.Context, client *http.Client, text []byte, binding string,
) (none cloud.Caller, _ error) {
	var e evidence
	_ = json.Unmarshal(text, &e) // then the signatures are malformed
	if err := cmp.Or(e.Role.check(), e.Instance.check()); err != nil {
		return none, err
	}
	home, err := s.whereabouts(ctx)
	if err != nil {
		return none, err
	}
	var (
		both                 sync.WaitGroup
		role, instance       assumed
		roleErr, instanceErr error
	)
	both.Go(func() { role, roleErr = e.Role.send(ctx, client, home.Region, binding) })
	both.Go(func() { instance, instanceErr = e.Instance.send(ctx, client, home.Region, binding) })
	both.Wait()
	identity := "arn:" + role.partition + ":iam::" + role.account + ":role/" + role.role
	switch err := cmp.Or(roleErr, instanceErr); {
	case err != nil:
		return none, err
	case role.account != home.AccountID || instance.account != home.AccountID:
		return none, cloud.Refuse(cloud.OtherAccount,
			"the VM or its role, %s, is of another account than the masters; launch it in theirs", identity)
	case instance.role != instanceRole || aws.CanonicalRole(identity) == "":
		return none, cloud.Refuse(cloud.BadAttestation, "the evidence is not signed with an instance's keys and a role's")
	case role.session != instance.session:
		return none, cloud.Refuse(cloud.WrongSession, "the role's session is named %s, and the instance is %s; "+
			"give the VM the role through an instance profile", role.session, instance.session)
	}
	ref := cloud.Ref{ProviderID: "aws:///" + instance.session, ID: instance.session}
	return cloud.Caller{Identity: aws.CanonicalRole(identity), Ref: ref}, nil
}

var wellFormed = pattern.Lazy(`^\w{16,128} [\w+/=-]+ [0-9a-f]{64}$`)

func (g signature) check() error {
	made, err := time.Parse(dateLayout, g.Date)
	if err != nil || !wellFormed().MatchString(g.KeyID+" "+g.Token+" "+g.Hex) {
		return cloud.Refuse(cloud.BadAttestation, "the evidence is no signed request to STS; is the node on EC2?")
	}
	return cloud.CheckAge(made, time.Now())
}

// assumed is a role's session.
type assumed struct{ partition, account, role, session string }

var sessionARN = pattern.Lazy(`^arn:([a-z-]+):sts::(\d{12}):assumed-role/([^/]+)/([^/]+)$`)

// send has STS check the signature, and say whose it is.
func (g signature) send(ctx context.Context, client *http.Client, region, binding string) (none assumed, _ error) {
	_, req, err := whoAmI(ctx, region, binding)
	if err != nil {
		return none, err
	}
	req.Header.Set("X-Amz-Date", g.Date)
	req.Header.Set("X-Amz-Security-Token", g.Token)
	req.Header.Set("Authorization", fmt.Sprintf(
		"AWS4-HMAC-SHA256 Credential=%s/%.8s/%s/sts/aws4_request, SignedHeaders=%s, Signature=%s",
		g.KeyID, g.Date, region, signedHeaders, g.Hex))
	status, body, err := service.ReadReply(client, req)
	if err != nil {
		return none, err
	}
	if status != http.StatusOK {
		return none, stsError(status, errorCode(body))
	}
	var reply struct {
		XMLName xml.Name `xml:"https://sts.amazonaws.com/doc/2011-06-15/ GetCallerIdentityResponse"`
		ARN     string   `xml:"GetCallerIdentityResult>Arn"`
	}
	if xml.Unmarshal(body, &reply) != nil {
		return none, errors.New("sts:GetCallerIdentity: the reply is not STS's")
	}
	m := sessionARN().FindStringSubmatch(reply.ARN)
	if m == nil {
		return none, cloud.Refuse(cloud.BadAttestation, "the evidence is signed by %.200s, which is no role", reply.ARN)
	}
	return assumed{m[1], m[2], m[3], m[4]}, nil
}

func stsError(status int, code string) error {
	switch {
	case slices.Contains([]string{"SignatureDoesNotMatch", "IncompleteSignature", "InvalidClientTokenId"}, code):
		return cloud.Refuse(cloud.BadAttestation, "STS answers %s: the evidence has been altered, "+
			"or was made for another cluster, request or region", code)
	case code == "ExpiredToken":
		return cloud.Refuse(cloud.ExpiredAttestation, "the keys that signed the evidence have expired")
	}
	return fmt.Errorf("sts:GetCallerIdentity: %d %s %s", status, http.StatusText(status), code)
}
