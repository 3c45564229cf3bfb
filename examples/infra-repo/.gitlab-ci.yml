workflow:
  rules:
    - if: $CI_PIPELINE_SOURCE == "merge_request_event"
    - if: $CI_COMMIT_BRANCH == $CI_DEFAULT_BRANCH

default:
  image: python:3.12
  before_script:
    - pip install --quiet "skyplan[aws] @ git+https://github.com/your-org/skyplan@v0.1.0"
    - printenv OIDC_TOKEN >"$AWS_WEB_IDENTITY_TOKEN_FILE" || true

variables:
  AWS_DEFAULT_REGION: us-east-1
  AWS_WEB_IDENTITY_TOKEN_FILE: /tmp/oidc-token

.stages:
  parallel:
    matrix:
      - STAGE: [dev, prod]

.aws:
  id_tokens:
    OIDC_TOKEN:
      aud: sts.amazonaws.com

plan:
  extends: [.stages, .aws]
  rules:
    - if: $CI_MERGE_REQUEST_IID && $CI_MERGE_REQUEST_SOURCE_PROJECT_ID == $CI_MERGE_REQUEST_PROJECT_ID
  resource_group: plan-$CI_MERGE_REQUEST_IID-$STAGE
  variables:
    AWS_ROLE_ARN: $PLAN_ROLE_ARN
  script:
    - rm -f reviewed.plan
    - status=0; env -u GITLAB_TOKEN skyplan plan --var-file "stages/$STAGE.yaml" --out reviewed.plan || status=$?
    - if [ -f reviewed.plan ]; then skyplan comment reviewed.plan; else skyplan comment --failed --project "vision-$STAGE"; fi
    - exit "$status"
  artifacts:
    paths: [reviewed.plan]
    expire_in: 30 days

# A fork's pipeline has neither the role nor the token, so its plan is in the job's log.
estimate:
  extends: .stages
  rules:
    - if: $CI_MERGE_REQUEST_IID && $CI_MERGE_REQUEST_SOURCE_PROJECT_ID != $CI_MERGE_REQUEST_PROJECT_ID
  variables:
    GIT_DEPTH: "0"
  script:
    - skyplan plan --var-file "stages/$STAGE.yaml" --base "$CI_MERGE_REQUEST_DIFF_BASE_SHA"

# SKYPLAN_SSH_KEY is a protected variable of type File. A pipeline that is run by hand plans afresh.
.apply:
  extends: .aws
  stage: deploy
  rules:
    - if: $CI_PIPELINE_SOURCE == "push" || $CI_PIPELINE_SOURCE == "web"
  environment: $STAGE
  resource_group: apply-$STAGE
  variables:
    AWS_ROLE_ARN: $APPLY_ROLE_ARN
  script:
    - chmod 600 "$SKYPLAN_SSH_KEY"
    - |
      if [ "$CI_PIPELINE_SOURCE" = push ]; then
        python ci/gitlab_reviewed_plan.py >reviewed.plan
      else
        skyplan plan --var-file "stages/$STAGE.yaml" --out reviewed.plan
      fi
    - skyplan apply --var-file "stages/$STAGE.yaml" --lock-timeout 10m reviewed.plan

apply-dev:
  extends: .apply
  variables:
    STAGE: dev

apply-prod:
  extends: .apply
  needs: [apply-dev]
  variables:
    STAGE: prod

# Add a nightly pipeline schedule for this one.
drift:
  extends: [.stages, .aws]
  rules:
    - if: $CI_PIPELINE_SOURCE == "schedule"
  variables:
    AWS_ROLE_ARN: $PLAN_ROLE_ARN
  script:
    - skyplan plan --var-file "stages/$STAGE.yaml" --refresh-only --detailed-exitcode
