package diagnose

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corev1ac "k8s.io/client-go/applyconfigurations/core/v1"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/truce-k8s/truce/trucetest"
)

func setCondition(ctx context.Context, c client.Client, web *corev1.Service, kind string) error {
	meta.SetStatusCondition(&web.Status.Conditions, metav1.Condition{Type: kind, Status: metav1.ConditionTrue, Reason: "Done"})
	return c.Status().Update(ctx, web)
}

// as returns a client for another program.
func (s *stage) as(agent string) client.Client {
	cfg := rest.CopyConfig(s.Config)
	cfg.UserAgent = agent + "/v1"
	c, err := client.New(cfg, client.Options{Mapper: s.Client.RESTMapper()})
	s.must(err)
	return c
}

// overtake runs a controller whose first write of ours loses to theirs.
func (s *stage) overtake(theirs func(*corev1.Service), ours func(context.Context, client.Client, *corev1.Service) error) {
	s.run(s.control("web", &corev1.Service{}, func(ctx context.Context, c client.Client) error {
		read, edited := s.live(ctx), s.live(ctx)
		theirs(edited)
		return errors.Join(s.as("kubectl-edit").Update(ctx, edited), ours(ctx, c, read))
	}, func(ctx context.Context, c client.Client) error {
		return ours(ctx, c, s.live(ctx))
	}))
}

func ready(ctx context.Context, c client.Client, web *corev1.Service) error {
	return setCondition(ctx, c, web, "Ready")
}

func TestRacingOnesOwnCache(t *testing.T) {
	s := newStage(t)
	s.run(s.control("web", &corev1.Service{}, func(ctx context.Context, c client.Client) error {
		s.Events("services").Hold()
		for _, kind := range []string{"Started", "Ready"} {
			var web corev1.Service
			if err := errors.Join(c.Get(ctx, client.ObjectKeyFromObject(s.web), &web), setCondition(ctx, c, &web, kind)); err != nil {
				return err
			}
		}
		return nil
	}, func(ctx context.Context, c client.Client) error { return ready(ctx, c, s.live(ctx)) }))
	s.expect(verdict{OwnCache, Likely, "manager", "kubebuilder's default"}, verdict{OwnCache, Likely, "manager", "same client"})
}

// siblings runs two controllers that each set a condition, the second from an older read.
func (s *stage) siblings(firstManager, secondManager string) {
	s.Create(&corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: "settings"}})
	read, written := make(chan struct{}), make(chan struct{})
	s.control("service", &corev1.Service{}, func(ctx context.Context, c client.Client) error {
		<-read
		defer close(written)
		return setCondition(ctx, client.WithFieldOwner(c, firstManager), s.live(ctx), "Accepted")
	}, nil)
	s.run(s.control("settings", &corev1.ConfigMap{}, func(ctx context.Context, c client.Client) error {
		web := s.live(ctx)
		close(read)
		<-written
		return ready(ctx, client.WithFieldOwner(c, secondManager), web)
	}, func(ctx context.Context, c client.Client) error {
		return ready(ctx, client.WithFieldOwner(c, secondManager), s.live(ctx))
	}))
}

func TestSiblingsUnderOneName(t *testing.T) {
	s := newStage(t)
	s.siblings("manager", "manager")
	_, report := explain(t, s.logged(), s.clusterAs(s.Config))
	check(t, "the log and history", report, verdict{Sibling, Likely, "manager", `"service" reconciles this kind`})
}

func TestSiblingsUnderTheirOwnNames(t *testing.T) {
	s := newStage(t)
	s.siblings("service", "settings")
	s.expect(verdict{Sibling, Likely, "service", "conditions[Accepted]"}, verdict{Sibling, Likely, "service", `as "settings" and "service"`})
}

func TestAnotherWriterOnOtherFields(t *testing.T) {
	s := newStage(t)
	s.overtake(func(web *corev1.Service) { web.Labels = map[string]string{"team": "a"} }, ready)
	s.expect(verdict{OtherFields, Likely, "kubectl-edit", "metadata.labels[team]"}, verdict{OtherFields, Certain, "kubectl-edit", "status.conditions[Ready]"})
}

func TestASpecEditOvertakesStatus(t *testing.T) {
	s := newStage(t)
	s.overtake(func(web *corev1.Service) { web.Spec.Selector["app"] = "b" }, ready)
	s.expect(verdict{Overtaken, Likely, "kubectl-edit", "the spec changed"}, verdict{Overtaken, Certain, "kubectl-edit", "spec.selector.app"})
}

func TestATrueOverlap(t *testing.T) {
	s := newStage(t)
	s.overtake(func(web *corev1.Service) { web.Spec.Selector["app"] = "b" }, func(ctx context.Context, c client.Client, web *corev1.Service) error {
		web.Spec.Selector["app"] = "c"
		return c.Update(ctx, web)
	})
	s.expect(verdict{SameField, Likely, "kubectl-edit", "spec.selector.app"}, verdict{SameField, Certain, "kubectl-edit", "spec.selector.app"})
}

func TestWithoutARetryTheFailedWriteIsUnknown(t *testing.T) {
	s := newStage(t)
	s.run(s.control("web", &corev1.Service{}, func(ctx context.Context, c client.Client) error {
		read, edited := s.live(ctx), s.live(ctx)
		edited.Labels = map[string]string{"team": "a"}
		return errors.Join(s.as("labeller").Update(ctx, edited), ready(ctx, c, read))
	}, nil))
	s.expect(verdict{Undecided, "", "labeller", "--field-manager"}, verdict{OtherFields, Certain, "labeller", "labels[team]"})

	a := Analysis{FieldManager: "manager"}
	s.must(a.Read("log", strings.NewReader(s.logged())))
	check(t, "the log, with the manager given", a.Report(t.Context(), s.clusterAs(s.Config)), verdict{OtherWriter, Likely, "labeller", "no retry"})
}

func TestDeletedAndRecreated(t *testing.T) {
	for cause, mentions := range map[Cause]string{Deleted: "No object has this name now", Recreated: "was created at"} {
		t.Run(string(cause), func(t *testing.T) {
			s := newStage(t)
			s.run(s.control("web", &corev1.Service{}, func(ctx context.Context, c client.Client) error {
				read, janitor := s.live(ctx), s.as("janitor")
				err := janitor.Delete(ctx, s.newService())
				if cause == Recreated {
					err = errors.Join(err, janitor.Create(ctx, s.newService()))
				}
				return errors.Join(err, c.Update(ctx, read))
			}, nil))
			s.expect(verdict{cause, Certain, "", mentions}, verdict{cause, Certain, "janitor", ""})
		})
	}
}

func TestApplyOwnership(t *testing.T) {
	s := newStage(t)
	s.run(s.control("web", &corev1.Service{}, func(ctx context.Context, c client.Client) error {
		return c.Apply(ctx, corev1ac.Service("web", s.Namespace).WithSpec(corev1ac.ServiceSpec().WithSelector(map[string]string{"app": "b"})), client.FieldOwner("web"))
	}, nil))
	s.expect(verdict{FieldOwnership, Certain, "", `.spec.selector is now {"app":"a"}, and still owned by "rival"`}, verdict{FieldOwnership, Certain, "rival", ""})
}

func TestCreatingTwice(t *testing.T) {
	s := newStage(t)
	s.run(s.control("web", &corev1.Service{}, func(ctx context.Context, c client.Client) error {
		child := corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: s.Namespace, Name: "child"}, Data: map[string]string{"a": "1"}}
		return errors.Join(c.Create(ctx, child.DeepCopy()), c.Create(ctx, &child))
	}, nil))
	s.expect(verdict{OwnCache, Likely, "manager", "kubebuilder's default"}, verdict{OwnCache, Likely, "manager", "moments before"})
}

func TestANameTakenByAnother(t *testing.T) {
	s := newStage(t)
	s.run(s.control("web", &corev1.Service{}, func(ctx context.Context, c client.Client) error { return c.Create(ctx, s.newService()) }, nil))
	s.expect(verdict{AlreadyExists, Certain, "rival", `"rival" created it`}, verdict{AlreadyExists, Certain, "rival", ""})
}

func TestANameTakenByATerminatingObject(t *testing.T) {
	s := newStage(t)
	s.must(trucetest.Edit(s.Env, s.web, func(web *corev1.Service) { web.Finalizers = []string{"example.com/hold"} }))
	s.must(s.Client.Delete(t.Context(), s.web))
	s.run(s.control("web", &corev1.Service{}, func(ctx context.Context, c client.Client) error { return c.Create(ctx, s.newService()) }, nil))
	s.expect(verdict{Deleting, Certain, "", "example.com/hold"}, verdict{Deleting, Certain, "rival", ""})
}

// The server's own admission loses this race, so no gate in a client can force
// it: the quota is kept moving until a create has lost.
func TestACreateThatLostToAQuota(t *testing.T) {
	s := newStage(t)
	limit := corev1.ResourceList{corev1.ResourceConfigMaps: resource.MustParse("100000")}
	quota := &corev1.ResourceQuota{ObjectMeta: metav1.ObjectMeta{Name: "team"}, Spec: corev1.ResourceQuotaSpec{Hard: limit}}
	s.Create(quota)
	quota.Status = corev1.ResourceQuotaStatus{Hard: limit, Used: corev1.ResourceList{corev1.ResourceConfigMaps: resource.MustParse("0")}}
	s.must(s.Client.Status().Update(t.Context(), quota))

	s.run(s.control("web", &corev1.Service{}, func(ctx context.Context, c client.Client) error {
		stirring, stop := context.WithCancel(ctx)
		var stirrers sync.WaitGroup
		defer stirrers.Wait()
		defer stop()
		for stirrer := range 4 {
			stirrers.Go(func() {
				for i := 0; stirring.Err() == nil; i++ {
					patch := fmt.Appendf(nil, `{"metadata":{"labels":{"n":"%d-%d"}}}`, stirrer, i)
					_ = s.Client.Patch(stirring, quota.DeepCopy(), client.RawPatch("application/merge-patch+json", patch)) // it fails only once stopped
				}
			})
		}
		for ctx.Err() == nil {
			if err := c.Create(ctx, &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: s.Namespace, GenerateName: "c-"}}); apierrors.IsConflict(err) {
				return fmt.Errorf("creating settings: %w", err)
			}
		}
		return nil
	}, nil))

	_, report := explain(t, s.logged(), s.clusterAs(s.Config))
	check(t, "the log and history", report, verdict{Quota, Likely, "", "creating"})
	// The server's own failed updates of the quota are audited too.
	_, report = explain(t, strings.Join(s.audited(`"name":"team","kind":"resourcequotas"},"code":409},"requestObject":{"kind":"ConfigMap"`), ""), nil)
	for _, g := range report.Groups {
		if g.Controller == "manager" {
			check(t, "the audit log", Report{Groups: []Group{g}}, verdict{Quota, Certain, g.Winner.Manager, "to create configmaps"})
			return
		}
	}
	t.Errorf("the operator has no group in %+v", report)
}

func TestAMetadataLevelAuditLogPairsByVersion(t *testing.T) {
	s := newStage(t)
	account := &corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Name: "robot"}}
	s.Create(account)
	stale := account.DeepCopy()
	for _, agent := range []string{"first", "second"} {
		account.Labels = map[string]string{"by": agent}
		s.must(s.as(agent).Update(t.Context(), account))
	}
	if err := s.as("late").Update(t.Context(), stale); !apierrors.IsConflict(err) {
		t.Fatal(err)
	}
	entries, report := explain(t, strings.Join(s.audited(`"code":409`, "first/v1", "second/v1"), ""), nil)
	check(t, "the audit log", report, verdict{OtherWriter, Certain, "first", "RequestResponse"})
	if pair := entries[0].Audit; pair.PairedBy != "resourceVersion" || pair.Winner.Manager != "first" || pair.Failed.Version != stale.ResourceVersion {
		t.Errorf("got %+v", pair)
	}
}

func TestAnAuditedSecretShowsFieldsButNoValues(t *testing.T) {
	s := newStage(t)
	secret := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: "key"}, Data: map[string][]byte{"password": []byte("hunter1")}}
	s.Create(secret)
	stale := secret.DeepCopy()
	secret.Data["password"], stale.Data["password"] = []byte("hunter2"), []byte("hunter3")
	s.must(s.as("rotator").Update(t.Context(), secret))
	if err := s.as("late").Update(t.Context(), stale); !apierrors.IsConflict(err) {
		t.Fatal(err)
	}
	entries, report := explain(t, strings.Join(s.audited(`"code":409`, "rotator/v1"), ""), nil)
	check(t, "the audit log", report, verdict{SameField, Certain, "rotator", "data.password"})
	if all := fmt.Sprintf("%+v %+v %+v", report, entries[0].Audit, entries[0].Audit.Winner); strings.Contains(all, "hunter") || strings.Contains(all, "aHVudGVy") {
		t.Errorf("a value is in %s", all)
	}
}

func stale(resource, name string) string {
	return fmt.Sprintf("Operation cannot be fulfilled on %s %q: the object has been modified; please apply your changes to the latest version and try again\n", resource, name)
}

func TestAPastedMessageFindsItsNamespace(t *testing.T) {
	s := newStage(t)
	unique := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: s.Namespace}, Data: map[string]string{"mode": "b"}}
	s.Create(unique)
	unique.Data = map[string]string{"mode": "a"}
	s.must(s.as("kubectl-edit").Update(t.Context(), unique))

	_, report := explain(t, stale("configmaps", unique.Name), s.clusterAs(s.Config))
	check(t, "a message", report, verdict{OtherWriter, Likely, "kubectl-edit", "has no time"})
	if got := report.Groups[0].Object.Namespace; got != s.Namespace {
		t.Errorf("got namespace %q", got)
	}

	_, report = explain(t, "2020-01-02T03:04:05Z "+stale("configmaps", unique.Name), s.clusterAs(s.Config))
	check(t, "an old message", report, verdict{Undecided, "", "", "no write that could have won"})
}

func TestFailedLookupsAreWarnings(t *testing.T) {
	s := newStage(t)
	twin := s.newService()
	twin.Namespace = s.NewNamespace()
	s.Create(twin)
	reader := s.clusterAs(s.AsRole(rbacv1.PolicyRule{APIGroups: []string{""}, Resources: []string{"services"}, Verbs: []string{"get"}}).Config)
	reader.Namespace = s.Namespace
	limited := s.clusterAs(s.Config)
	limited.Namespace, limited.MaxObjects = s.Namespace, 1
	for _, c := range []struct {
		cluster   *Cluster
		log, want string
	}{
		{reader, stale("services", "web"), "missing permission to list services in namespace " + s.Namespace},
		{s.clusterAs(s.Config), stale("services", "web"), "choose with -n"},
		{s.clusterAs(s.Config), stale("services", "none"), "namespace default has no such object"},
		{s.clusterAs(s.Config), stale("widgets.shop.example.com", "pear"), "no resource type"},
		{limited, stale("services", "web") + stale("services", "web") + stale("services", "other"), "only the 1 objects"},
	} {
		_, report := explain(t, c.log, c.cluster)
		if len(report.Warnings) != 1 || !strings.Contains(report.Warnings[0], c.want) || report.Groups[0].Cause != Undecided {
			t.Errorf("got %+v, want an undecided group and the warning %q", report, c.want)
		}
	}
}

// An update that changes nothing is accepted, and keeps the version.
func TestAnAcceptedUpdateMayNotBeTheWinner(t *testing.T) {
	s := newStage(t)
	account := &corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Name: "robot"}}
	s.Create(account)
	stale := account.DeepCopy()
	s.must(s.as("op").Update(t.Context(), account))
	s.must(s.as("labeller").Patch(t.Context(), account, client.RawPatch("application/merge-patch+json", []byte(`{"metadata":{"labels":{"a":"b"}}}`))))
	if err := s.as("op").Update(t.Context(), stale); !apierrors.IsConflict(err) {
		t.Fatal(err)
	}
	lines := s.audited(`"code":409`, "labeller/v1")
	entries, report := explain(t, strings.Join(lines, ""), nil)
	check(t, "the audit log", report, verdict{Undecided, "", "", "changed nothing"})
	if winner := entries[0].Audit.Winner; winner != nil {
		t.Errorf("got the winner %+v", winner)
	}
}

func TestAToolRunTwiceHasNoCache(t *testing.T) {
	s := newStage(t)
	kubectl, settings := s.as("kubectl-create"), corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: s.Namespace, Name: "settings"}}
	s.must(kubectl.Create(t.Context(), settings.DeepCopy()))
	if err := kubectl.Create(t.Context(), &settings); !apierrors.IsAlreadyExists(err) {
		t.Fatal(err)
	}
	_, report := explain(t, strings.Join(s.audited(`"code":409`), ""), nil)
	check(t, "the audit log", report, verdict{AlreadyExists, Certain, "kubectl-create", ""})
}

func TestAFailedDeleteIsNotTakenForTheNextUpdate(t *testing.T) {
	s := newStage(t)
	s.run(s.control("web", &corev1.Service{}, func(ctx context.Context, c client.Client) error {
		read, edited := s.live(ctx), s.live(ctx)
		edited.Labels = map[string]string{"team": "a"}
		return errors.Join(s.as("labeller").Update(ctx, edited), c.Delete(ctx, read, client.Preconditions{ResourceVersion: &read.ResourceVersion}))
	}, func(ctx context.Context, c client.Client) error { return ready(ctx, c, s.live(ctx)) }))
	s.expect(verdict{OtherWriter, Likely, "labeller", "never merged"}, verdict{OtherWriter, Certain, "labeller", "never merged"})
}

func TestADeletionThatBeganFirst(t *testing.T) {
	s := newStage(t)
	s.must(trucetest.Edit(s.Env, s.web, func(web *corev1.Service) { web.Finalizers = []string{"example.com/hold"} }))
	read := s.live(t.Context())
	s.must(s.as("janitor").Delete(t.Context(), s.web))
	if err := ready(t.Context(), s.as("op"), read); !apierrors.IsConflict(err) {
		t.Fatal(err)
	}
	_, report := explain(t, strings.Join(s.audited(`"code":409`, "janitor/v1"), ""), nil)
	check(t, "the audit log", report, verdict{Deleting, Certain, "janitor", "asked to delete"})
}

func TestAFinalizerAddedTooLate(t *testing.T) {
	s := newStage(t)
	s.must(trucetest.Edit(s.Env, s.web, func(web *corev1.Service) { web.Finalizers = []string{"example.com/hold"} }))
	s.must(s.as("janitor").Delete(t.Context(), s.web))
	s.run(s.control("web", &corev1.Service{}, func(ctx context.Context, c client.Client) error {
		web := s.live(ctx)
		web.Finalizers = append(web.Finalizers, "example.com/late")
		return c.Update(ctx, web)
	}, nil))
	_, report := explain(t, s.logged(), s.clusterAs(s.Config))
	check(t, "the log and history", report, verdict{Deleting, Certain, "", "example.com/hold"})
	_, report = explain(t, strings.Join(s.audited(`"code":422`, "janitor/v1"), ""), nil)
	check(t, "the audit log", report, verdict{Deleting, Certain, "janitor", ""})
}

func TestAPatchWithTheUIDOfAnEarlierObject(t *testing.T) {
	s := newStage(t)
	err := s.Client.Patch(t.Context(), s.web, client.RawPatch("application/merge-patch+json", []byte(`{"metadata":{"uid":"earlier"}}`)))
	_, report := explain(t, fmt.Sprint(err), nil)
	check(t, fmt.Sprint(err), report, verdict{Recreated, Certain, "", ""})
}

func TestACreateInATerminatingNamespace(t *testing.T) {
	s := newStage(t)
	s.must(trucetest.Edit(s.Env, s.web, func(web *corev1.Service) { web.Finalizers = []string{"example.com/hold"} }))
	s.must(s.Client.Delete(t.Context(), &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: s.Namespace}}))
	var err error
	s.Eventually(func() error { // The server's admission reads namespaces from a cache.
		if err = s.Client.Create(t.Context(), &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: s.Namespace, GenerateName: "c-"}}); err == nil {
			return errors.New("the create was stored")
		}
		return nil
	})
	for source, log := range map[string]string{err.Error(): err.Error(), "the audit log": strings.Join(s.audited(`"code":403`), "")} {
		_, report := explain(t, log, nil)
		check(t, source, report, verdict{Deleting, Certain, "", ""})
		if o := report.Groups[0].Object; o.Resource != "configmaps" || o.Namespace != s.Namespace {
			t.Errorf("from %s: got %+v", source, o)
		}
	}
}

func TestANameTakenLongBeforeIsNoLaggingCache(t *testing.T) {
	s := newStage(t)
	log := time.Now().Add(time.Hour).Format(time.RFC3339) + " ERROR namespace=" + s.Namespace + ` services "web" already exists`
	_, report := explain(t, log, s.clusterAs(s.Config))
	check(t, "the log and history", report, verdict{AlreadyExists, Certain, "", "has existed since"})
	if fix := report.Groups[0].Fix; !strings.Contains(fix, "selector") {
		t.Errorf("got %q", fix)
	}
}

func TestAnotherProgramsControllerIsNoSibling(t *testing.T) {
	s := newStage(t)
	s.overtake(func(web *corev1.Service) { web.Labels = map[string]string{"team": "a"} }, ready)
	a := Analysis{}
	s.must(a.Read("ours", strings.NewReader(s.logged())))
	s.must(a.Read("theirs", strings.NewReader(`{"level":"info","msg":"Starting workers","controller":"kubectl-edit","controllerKind":"Service"}`)))
	check(t, "two programs' logs", a.Report(t.Context(), s.clusterAs(s.Config)), verdict{OtherFields, Likely, "kubectl-edit", ""})
}

func TestRecordsWithAndWithoutTheNamespaceAreOneGroup(t *testing.T) {
	s := newStage(t)
	c := s.clusterAs(s.Config)
	c.Namespace = s.Namespace
	_, report := explain(t, `ERROR services "web" already exists`+"\n"+`ERROR namespace=`+s.Namespace+` services "web" already exists`, c)
	if g := report.Groups[0]; len(report.Groups) != 1 || g.Count != 2 || g.FirstAt.Line != 1 {
		t.Errorf("got %+v", report.Groups)
	}
}
