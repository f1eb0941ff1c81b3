/* How Lateen's MutatingWebhookConfigurations are named and labelled, by the chart and by `lateen tag`. */
#pragma once

#define INJECTOR_LABEL_KEY "app.kubernetes.io/name"
#define INJECTOR_LABEL_VALUE "lateen-injector"
#define INJECTOR_LABEL INJECTOR_LABEL_KEY "=" INJECTOR_LABEL_VALUE
#define REVISION_KEY "istio.io/rev" /* The revision that it calls. */
#define TAG_KEY "istio.io/tag"
#define TAG_NAME_PREFIX "lateen-revision-tag-"
