/* Kubernetes Services. Each record is a struct service_record with one host. */
#pragma once

#include "translate/service/service.h"

extern const struct reader_of_kind service_reader;
