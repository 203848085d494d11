package fakecloud

import (
	"cmp"
	"fmt"
	"net/http"
	"slices"
)

// groupName is that of every instance that has a Hook.
const groupName = "orchard-nodes"

const groupReply = `<DescribeAutoScalingInstancesResponse xmlns="http://autoscaling.amazonaws.com/doc/2011-01-01/">
<DescribeAutoScalingInstancesResult><AutoScalingInstances>%s</AutoScalingInstances></DescribeAutoScalingInstancesResult>
</DescribeAutoScalingInstancesResponse>`

// HookCompleted is the reply to CompleteLifecycleAction.
const HookCompleted = `<CompleteLifecycleActionResponse xmlns="http://autoscaling.amazonaws.com/doc/2011-01-01/">
<CompleteLifecycleActionResult/></CompleteLifecycleActionResponse>`

func (a *Account) grouped(id string) *Instance {
	a.mu.Lock()
	defer a.mu.Unlock()
	i := slices.IndexFunc(a.instances, func(i *Instance) bool {
		return i.Data().InstanceID() == id && i.Data().Hook != ""
	})
	if i < 0 {
		return nil
	}
	return a.instances[i]
}

func (a *Account) serveGroups(w http.ResponseWriter, r *http.Request) {
	form := signedForm(r)
	i := a.grouped(cmp.Or(form.Get("InstanceId"), form.Get("InstanceIds.member.1")))
	switch action := form.Get("Action"); {
	case form == nil:
		refuseSTS(w, http.StatusForbidden, "SignatureDoesNotMatch")
	case form.Get("Version") != "2011-01-01":
		refuseSTS(w, http.StatusBadRequest, "InvalidAction")
	case action == "DescribeAutoScalingInstances" && i == nil:
		fmt.Fprintf(w, groupReply, "")
	case action == "DescribeAutoScalingInstances":
		fmt.Fprintf(w, groupReply, "<member><AutoScalingGroupName>"+groupName+"</AutoScalingGroupName></member>")
	case action != "CompleteLifecycleAction" || i == nil || i.Data().Interruptions[Lifecycle] != "Terminated" ||
		form.Get("AutoScalingGroupName") != groupName || form.Get("LifecycleHookName") != i.Data().Hook ||
		form.Get("LifecycleActionResult") != "CONTINUE":
		refuseSTS(w, http.StatusBadRequest, "ValidationError")
	default:
		i.Update(func(d *Data) { d.Released = true })
		fmt.Fprint(w, HookCompleted)
	}
}
