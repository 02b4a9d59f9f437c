package main

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	corelisters "k8s.io/client-go/listers/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/util/workqueue"
	"k8s.io/klog/v2"

	"github.com/truce-k8s/truce"
)

const (
	// poolLabel is on a pool and on its tokens, with the pool's name.
	poolLabel        = "listers.truce.example/pool"
	issuedAnnotation = "listers.truce.example/issued"
	maxTokens        = 100
)

// controller keeps as many token Secrets as each pool, a ConfigMap, asks for.
type controller struct {
	client  kubernetes.Interface
	factory informers.SharedInformerFactory
	pools   corelisters.ConfigMapLister
	tokens  corelisters.SecretLister
	queue   workqueue.TypedRateLimitingInterface[cache.ObjectName]
}

// newController has the lines that adopt Truce. The sync handler has none.
func newController(config *rest.Config, namespace string) (*controller, error) {
	tracker, err := truce.NewTracker(config)
	if err != nil {
		return nil, err
	}
	return build(tracker.Config(config), namespace, tracker.Indexer)
}

func build(config *rest.Config, namespace string, indexerOf func(cache.SharedIndexInformer) cache.Indexer) (*controller, error) {
	client, err := kubernetes.NewForConfig(config)
	if err != nil {
		return nil, err
	}
	factory := informers.NewSharedInformerFactoryWithOptions(client, 0, informers.WithNamespace(namespace),
		informers.WithTweakListOptions(func(options *metav1.ListOptions) { options.LabelSelector = poolLabel }))
	pools, tokens := factory.Core().V1().ConfigMaps().Informer(), factory.Core().V1().Secrets().Informer()
	c := &controller{
		client: client, factory: factory,
		pools:  corelisters.NewConfigMapLister(indexerOf(pools)),
		tokens: corelisters.NewSecretLister(indexerOf(tokens)),
		queue:  workqueue.NewTypedRateLimitingQueue(workqueue.DefaultTypedControllerRateLimiter[cache.ObjectName]()),
	}
	handler := cache.ResourceEventHandlerFuncs{AddFunc: c.enqueue, UpdateFunc: func(_, obj any) { c.enqueue(obj) }, DeleteFunc: c.enqueue}
	_, poolsErr := pools.AddEventHandler(handler)
	_, tokensErr := tokens.AddEventHandler(handler)
	return c, errors.Join(poolsErr, tokensErr)
}

func (c *controller) enqueue(obj any) {
	if gone, ok := obj.(cache.DeletedFinalStateUnknown); ok {
		obj = gone.Obj
	}
	if object, ok := obj.(metav1.Object); ok {
		c.queue.Add(cache.NewObjectName(object.GetNamespace(), object.GetLabels()[poolLabel]))
	}
}

// start returns when the listers are filled.
func (c *controller) start(ctx context.Context) {
	c.factory.Start(ctx.Done())
	c.factory.WaitForCacheSync(ctx.Done())
	context.AfterFunc(ctx, c.queue.ShutDown)
}

// work runs until the context of start ends.
func (c *controller) work(ctx context.Context) {
	for {
		key, shutdown := c.queue.Get()
		if shutdown {
			return
		}
		if err := c.sync(ctx, key); err == nil {
			c.queue.Forget(key)
		} else if c.queue.AddRateLimited(key); !truce.IsOnlyStale(err) {
			klog.FromContext(ctx).Error(err, "Could not sync a pool", "pool", key)
		}
		c.queue.Done(key)
	}
}

func (c *controller) sync(ctx context.Context, key cache.ObjectName) error {
	pool, err := c.pools.ConfigMaps(key.Namespace).Get(key.Name)
	if apierrors.IsNotFound(err) {
		return nil
	} else if err != nil {
		return err
	}
	wanted, err := strconv.Atoi(pool.Data["tokens"])
	if err != nil || wanted < 0 || wanted > maxTokens {
		return fmt.Errorf("data.tokens must be a number from 0 to %d", maxTokens)
	}
	mine := labels.Set{poolLabel: pool.Name}
	tokens, err := c.tokens.Secrets(pool.Namespace).List(mine.AsSelector())
	if err != nil {
		return err
	}
	issued := len(tokens)
	for ; issued < wanted; issued++ {
		token := &corev1.Secret{StringData: map[string]string{"token": rand.Text()}, ObjectMeta: metav1.ObjectMeta{
			GenerateName: pool.Name + "-", Labels: mine,
			OwnerReferences: []metav1.OwnerReference{*metav1.NewControllerRef(pool, corev1.SchemeGroupVersion.WithKind("ConfigMap"))},
		}}
		if _, err := c.client.CoreV1().Secrets(pool.Namespace).Create(ctx, token, metav1.CreateOptions{}); err != nil {
			return err
		}
	}
	if pool.Annotations[issuedAnnotation] == strconv.Itoa(issued) {
		return nil
	}
	pool = pool.DeepCopy()
	metav1.SetMetaDataAnnotation(&pool.ObjectMeta, issuedAnnotation, strconv.Itoa(issued))
	_, err = c.client.CoreV1().ConfigMaps(pool.Namespace).Update(ctx, pool, metav1.UpdateOptions{})
	return err
}
