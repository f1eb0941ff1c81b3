/* What one entry of a kubeconfig's `clusters` or `users` says about access. Pure. */
#pragma once

#include "kube/api/access/config_value.h"

struct error *kubeconfig_read_cluster(struct config_value cluster, struct api_access *out) MUST_USE;
/* The user's plugin may ask to be told of `cluster`. */
struct error *kubeconfig_read_user(struct config_value user, struct config_value cluster, struct api_access *out)
    MUST_USE;
/* Fails if either names a file or a program, even one that other credentials make needless: whoever wrote it expects it
 * to be used. */
struct error *kubeconfig_refuse_local_means(struct config_value cluster, struct config_value user) MUST_USE;
