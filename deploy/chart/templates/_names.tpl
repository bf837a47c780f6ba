{{/*
The name of the release's main objects, which also starts the name of each other one.

Chart 0.1.0 named every release's objects `infercache`. A release that owns such a Service keeps the
name, because its clients call it. A long name is cut to 40 characters, which leaves room for a
StatefulSet's suffixes, and ends in a digest so that it stays distinct.
*/}}
{{- define "infercache.fullname" -}}
{{- /* Kept in the values, so that the API server is asked only once. */}}
{{- if not .Values._fullname }}
{{- $name := .Values.nameOverride | default .Chart.Name }}
{{- $full := contains $name .Release.Name | ternary .Release.Name (printf "%s-%s" .Release.Name $name) }}
{{- if gt (len $full) 40 }}
{{- $full = printf "%s-%s" (trunc 31 $full | trimSuffix "-") (sha256sum $full | trunc 8) }}
{{- end }}
{{- if .Values.fullnameOverride }}
{{- $full = .Values.fullnameOverride }}
{{- else if and .Release.IsUpgrade (not .Values.nameOverride) }}
{{- $service := lookup "v1" "Service" .Release.Namespace "infercache" }}
{{- if eq (dig "metadata" "annotations" "meta.helm.sh/release-name" "" $service) .Release.Name }}
{{- $full = "infercache" }}
{{- end }}
{{- end }}
{{- $_ := set .Values "_fullname" $full }}
{{- end }}
{{- .Values._fullname }}
{{- end }}

{{/*
The one label by which a workload's pods are selected, as JSON. Takes the workload's name.

It holds the full name, where most charts have the chart's name and select by the instance too. A
Deployment's selector cannot change, and that of chart 0.1.0 has this label alone. It would select
the pods of any other release that shared the label's value.
*/}}
{{- define "infercache.selector" -}}
{{ dict "app.kubernetes.io/name" . | toJson }}
{{- end }}

{{/* An object's labels, as JSON. Takes the root, the name of its workload, and any more labels. */}}
{{- define "infercache.labels" -}}
{{- $root := index . 0 }}
{{- $labels := include "infercache.selector" (index . 1) | fromJson }}
{{- $_ := set $labels "app.kubernetes.io/instance" $root.Release.Name }}
{{- $_ := set $labels "app.kubernetes.io/managed-by" $root.Release.Service }}
{{- range append (slice . 2) $root.Values.commonLabels }}
{{- $labels = merge $labels (. | default dict) }}
{{- end }}
{{- toJson $labels }}
{{- end }}

{{/*
The labels of a store's pods, as JSON. Takes the root, and the store's name. They have none of the
chart's own but the selector, because a new label restarts the store and so empties it.
*/}}
{{- define "infercache.storeLabels" -}}
{{- $selector := include "infercache.selector" (index . 1) | fromJson }}
{{- merge $selector ((index . 0).Values.commonLabels | default dict) | toJson }}
{{- end }}

{{/*
An object's `metadata`. Takes the root, the object's name, the name of its workload, and any more
labels.
*/}}
{{- define "infercache.metadata" -}}
{{- $root := index . 0 }}
{{- $chart := dict "helm.sh/chart" (printf "%s-%s" $root.Chart.Name $root.Chart.Version | replace "+" "_") }}
{{- $_ := set $chart "app.kubernetes.io/version" $root.Chart.AppVersion -}}
metadata:
  name: {{ index . 1 | quote }}
  labels: {{ include "infercache.labels" (concat (list $root (index . 2) $chart) (slice . 3)) }}
{{- end }}

{{- define "infercache.secret" -}}
{{ .Values.existingSecret | default (include "infercache.fullname" .) | quote }}
{{- end }}

{{/* Empty for false. */}}
{{- define "infercache.createsAccount" -}}
{{ if dig "create" true (.Values.serviceAccount | default dict) }}true{{ end }}
{{- end }}

{{- define "infercache.account" -}}
{{- $otherwise := include "infercache.createsAccount" . | empty | ternary "default" (include "infercache.fullname" .) }}
{{- (.Values.serviceAccount).name | default $otherwise }}
{{- end }}
