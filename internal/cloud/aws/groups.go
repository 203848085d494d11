package aws

import (
	"context"
	"errors"

	sdk "github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling"
)

// groups is EC2 Auto Scaling.
type groups struct{ session *session }

func (g groups) CompleteLifecycleAction(ctx context.Context, hook string) error {
	s := g.session
	doc, err := home(ctx, s.identity)
	if err != nil {
		return err
	}
	client := autoscaling.New(autoscaling.Options{
		Region: doc.Region, HTTPClient: s.client, Credentials: s.credentials, Retryer: skewRetryer(),
	})
	out, err := client.DescribeAutoScalingInstances(ctx,
		&autoscaling.DescribeAutoScalingInstancesInput{InstanceIds: []string{doc.InstanceID}})
	if err != nil {
		return s.failed("autoscaling:DescribeAutoScalingInstances", err)
	}
	if len(out.AutoScalingInstances) == 0 {
		return errors.New("autoscaling:DescribeAutoScalingInstances: the instance is in no group")
	}
	_, err = client.CompleteLifecycleAction(ctx, &autoscaling.CompleteLifecycleActionInput{
		AutoScalingGroupName: out.AutoScalingInstances[0].AutoScalingGroupName, LifecycleHookName: &hook,
		InstanceId: &doc.InstanceID, LifecycleActionResult: sdk.String("CONTINUE"),
	})
	return s.failed("autoscaling:CompleteLifecycleAction", err)
}
