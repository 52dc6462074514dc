AWSTemplateFormatVersion: "2010-09-09"
Description: A store for offkilter, the two roles of its EMR clusters, and the policy for Airflow's own role.

Parameters:
  SourceBucket:
    Type: String
    Description: The bucket that holds the pipelines' source files.
    AllowedPattern: "[a-z0-9.-]{3,63}"
  SourcePrefix:
    Type: String
    Default: ""
    Description: Only keys that start with this can be read.
  SourceKmsKeys:
    Type: CommaDelimitedList
    Default: ""
    Description: The ARNs of your own KMS keys that encrypt the source files. An alias will not do.
    AllowedPattern: "(arn:[a-z-]+:kms:[a-z0-9-]+:[0-9]{12}:key/.+)?"
  LogBucket:
    Type: String
    Default: ""
    Description: The bucket of cluster.logs, if that is not in the store.
    AllowedPattern: "([a-z0-9.-]{3,63})?"
  LogPrefix:
    Type: String
    Default: ""
    Description: Only keys that start with this can be used in LogBucket.
  AirflowRole:
    Type: String
    Default: ""
    Description: The name of the role that Airflow runs as. It gets AirflowPolicy, and may check its own permissions.
    AllowedPattern: "[A-Za-z0-9_+=,.@-]*"
  SourceDatabase:
    Type: String
    Default: ""
    Description: The Glue database whose tables are sources, or * for any.
    AllowedPattern: "[a-z0-9_*-]*"
  OutputBucket:
    Type: String
    Default: ""
    Description: The bucket of the pipelines' outputs.
    AllowedPattern: "([a-z0-9.-]{3,63})?"
  OutputPrefix:
    Type: String
    Default: ""
    Description: Only keys that start with this can be used in OutputBucket.
  OutputDatabase:
    Type: String
    Default: ""
    Description: The Glue database that outputs are registered in.
    AllowedPattern: "[a-z0-9_-]*"

Conditions:
  HasSourceDatabase: !Not [!Equals [!Ref SourceDatabase, ""]]
  HasOutputBucket: !Not [!Equals [!Ref OutputBucket, ""]]
  HasOutputDatabase: !Not [!Equals [!Ref OutputDatabase, ""]]
  HasTables: !Or [!Condition HasSourceDatabase, !Condition HasOutputBucket, !Condition HasOutputDatabase]
  HasSourceKmsKeys: !Not [!Equals [!Join ["", !Ref SourceKmsKeys], ""]]
  HasLogBucket: !Not [!Equals [!Ref LogBucket, ""]]
  HasAirflowRole: !Not [!Equals [!Ref AirflowRole, ""]]

Resources:
  Store:
    Type: AWS::S3::Bucket
    DeletionPolicy: Retain
    UpdateReplacePolicy: Retain
    Properties:
      BucketEncryption:
        ServerSideEncryptionConfiguration:
          - ServerSideEncryptionByDefault:
              SSEAlgorithm: AES256
      PublicAccessBlockConfiguration:
        BlockPublicAcls: true
        BlockPublicPolicy: true
        IgnorePublicAcls: true
        RestrictPublicBuckets: true
      LifecycleConfiguration:
        Rules:
          - Status: Enabled
            Prefix: store/_logs/
            ExpirationInDays: 30
          - Status: Enabled
            AbortIncompleteMultipartUpload:
              DaysAfterInitiation: 1

  ServiceRole:
    Type: AWS::IAM::Role
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Principal:
              Service: elasticmapreduce.amazonaws.com
            Action: sts:AssumeRole
            Condition:
              StringEquals:
                aws:SourceAccount: !Ref AWS::AccountId
      ManagedPolicyArns:
        - !Sub arn:${AWS::Partition}:iam::aws:policy/service-role/AmazonEMRServicePolicy_v2
      Policies:
        # The managed policy can pass only a role named EMR_EC2_DefaultRole.
        - PolicyName: PassNodeRole
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Effect: Allow
                Action: iam:PassRole
                Resource: !GetAtt NodeRole.Arn
                Condition:
                  StringLike:
                    iam:PassedToService: ec2.amazonaws.com*
        # An account's first spot request creates this role. As a resource here, it would fail where it exists.
        - PolicyName: CreateSpotRole
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Effect: Allow
                Action: iam:CreateServiceLinkedRole
                Resource: !Sub arn:${AWS::Partition}:iam::${AWS::AccountId}:role/aws-service-role/spot.amazonaws.com/*
                Condition:
                  StringEquals:
                    iam:AWSServiceName: spot.amazonaws.com

  NodeRole:
    Type: AWS::IAM::Role
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Principal:
              Service: ec2.amazonaws.com
            Action: sts:AssumeRole
      Policies:
        - PolicyName: SourceAndStore
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Effect: Allow
                Action: [s3:ListBucket, s3:GetBucketLocation]
                Resource:
                  - !GetAtt Store.Arn
                  - !Sub arn:${AWS::Partition}:s3:::${SourceBucket}
              - Effect: Allow
                Action: s3:GetObject
                Resource: !Sub arn:${AWS::Partition}:s3:::${SourceBucket}/${SourcePrefix}*
              - Effect: Allow
                Action: [s3:GetObject, s3:PutObject, s3:DeleteObject, s3:AbortMultipartUpload, s3:ListMultipartUploadParts]
                Resource: !Sub ${Store.Arn}/*
              # S3A's committers look for unfinished uploads.
              - Effect: Allow
                Action: s3:ListBucketMultipartUploads
                Resource: !GetAtt Store.Arn
              - !If
                - HasSourceKmsKeys
                - Effect: Allow
                  Action: kms:Decrypt
                  Resource: !Ref SourceKmsKeys
                  Condition:
                    StringLike:
                      kms:ViaService: s3.*.amazonaws.com
                - !Ref AWS::NoValue
              - !If
                - HasLogBucket
                - Effect: Allow
                  Action: [s3:ListBucket, s3:GetBucketLocation, s3:PutObject, s3:AbortMultipartUpload]
                  Resource:
                    - !Sub arn:${AWS::Partition}:s3:::${LogBucket}
                    - !Sub arn:${AWS::Partition}:s3:::${LogBucket}/${LogPrefix}*
                - !Ref AWS::NoValue

  NodeProfile:
    Type: AWS::IAM::InstanceProfile
    Properties:
      Roles:
        - !Ref NodeRole

  AirflowPolicy:
    Type: AWS::IAM::ManagedPolicy
    Properties:
      Description: What offkilter needs in Airflow. The same as iam-policy.json.
      Roles: !If [HasAirflowRole, [!Ref AirflowRole], !Ref AWS::NoValue]
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          # Only where UseAndEndTaggedClusters can end them.
          - Sid: StartTaggedClusters
            Effect: Allow
            Action: [elasticmapreduce:RunJobFlow]
            Resource: "*"
            Condition:
              "Null":
                aws:RequestTag/offkilter:deployment: "false"
              StringEquals:
                aws:RequestedRegion: !Ref AWS::Region
          # RunJobFlow is checked for these on "cluster/*", with a literal star. "?" matches that, and no cluster's id.
          - Sid: SetUpNewClusters
            Effect: Allow
            Action:
              - elasticmapreduce:AddTags
              - elasticmapreduce:PutAutoTerminationPolicy
              - elasticmapreduce:PutManagedScalingPolicy
            Resource: !Sub arn:${AWS::Partition}:elasticmapreduce:${AWS::Region}:${AWS::AccountId}:cluster/?
          - Sid: FindClusters
            Effect: Allow
            Action: [elasticmapreduce:ListClusters, elasticmapreduce:DescribeCluster]
            Resource: "*"
          - Sid: UseAndEndTaggedClusters
            Effect: Allow
            Action:
              - elasticmapreduce:AddJobFlowSteps
              - elasticmapreduce:DescribeStep
              - elasticmapreduce:ListSteps
              - elasticmapreduce:CancelSteps
              - elasticmapreduce:ListInstances
              - elasticmapreduce:PutAutoTerminationPolicy
              - elasticmapreduce:PutManagedScalingPolicy
              - elasticmapreduce:TerminateJobFlows
            Resource: !Sub arn:${AWS::Partition}:elasticmapreduce:${AWS::Region}:${AWS::AccountId}:cluster/*
            Condition:
              "Null":
                aws:ResourceTag/offkilter:deployment: "false"
          - Sid: HandTheRolesToEmr
            Effect: Allow
            Action: [iam:PassRole]
            Resource: [!GetAtt ServiceRole.Arn, !GetAtt NodeRole.Arn]
            Condition:
              StringLike:
                iam:PassedToService: [elasticmapreduce.amazonaws.com*, ec2.amazonaws.com*]
          # An account's first cluster creates this role.
          - Sid: CreateEmrCleanupRole
            Effect: Allow
            Action: [iam:CreateServiceLinkedRole]
            Resource: !Sub arn:${AWS::Partition}:iam::${AWS::AccountId}:role/aws-service-role/elasticmapreduce.amazonaws.com*/AWSServiceRoleForEMRCleanup*
            Condition:
              StringLike:
                iam:AWSServiceName: elasticmapreduce.amazonaws.com*
          - Sid: ListBuckets
            Effect: Allow
            Action: [s3:ListBucket]
            Resource:
              - !GetAtt Store.Arn
              - !Sub arn:${AWS::Partition}:s3:::${SourceBucket}
          - Sid: ReadTheSource
            Effect: Allow
            Action: [s3:GetObject]
            Resource:
              - !Sub arn:${AWS::Partition}:s3:::${SourceBucket}/${SourcePrefix}*
              # The prefix without its last slash, since offkilter first asks whether source.path is a single file.
              - !Sub
                - arn:${AWS::Partition}:s3:::${SourceBucket}/${SourceFolder}
                - SourceFolder: !Select [0, !Split ["/|", !Sub "${SourcePrefix}|"]]
          - !If
            - HasSourceKmsKeys
            - Sid: DecryptTheSource
              Effect: Allow
              Action: [kms:Decrypt]
              Resource: !Ref SourceKmsKeys
              Condition:
                StringLike:
                  kms:ViaService: s3.*.amazonaws.com
            - !Ref AWS::NoValue
          - Sid: UseTheStore
            Effect: Allow
            Action: [s3:GetObject, s3:PutObject, s3:DeleteObject, s3:AbortMultipartUpload]
            Resource: !Sub ${Store.Arn}/*
          - !If
            - HasLogBucket
            - Sid: ReadTheLogs
              Effect: Allow
              Action: [s3:ListBucket, s3:GetObject]
              Resource:
                - !Sub arn:${AWS::Partition}:s3:::${LogBucket}
                - !Sub arn:${AWS::Partition}:s3:::${LogBucket}/${LogPrefix}*
            - !Ref AWS::NoValue
          # The rest only reads, for `doctor` and the checks before a cluster starts. A run works without it.
          - Sid: CheckTheAccount
            Effect: Allow
            Action:
              - elasticmapreduce:DescribeReleaseLabel
              - elasticmapreduce:ListSupportedInstanceTypes
              - elasticmapreduce:DescribeSecurityConfiguration
              - ec2:DescribeSubnets
              - ec2:DescribeSecurityGroups
              - ec2:DescribeRouteTables
              - ec2:DescribeVpcs
              - ec2:DescribeVpcEndpoints
            Resource: "*"
          # Any role, or one that is misspelt or missing would look like one that may not be read.
          - Sid: CheckThatRolesExist
            Effect: Allow
            Action: [iam:GetRole, iam:GetInstanceProfile]
            Resource:
              - !Sub arn:${AWS::Partition}:iam::${AWS::AccountId}:role/*
              - !Sub arn:${AWS::Partition}:iam::${AWS::AccountId}:instance-profile/*
          - Sid: CheckTheClustersRoles
            Effect: Allow
            Action: [iam:SimulatePrincipalPolicy]
            Resource: [!GetAtt ServiceRole.Arn, !GetAtt NodeRole.Arn]
          - !If
            - HasAirflowRole
            - Sid: CheckItself
              Effect: Allow
              Action: [iam:SimulatePrincipalPolicy]
              Resource:
                - !Sub arn:${AWS::Partition}:iam::${AWS::AccountId}:role/${AirflowRole}
                - !Sub arn:${AWS::Partition}:iam::${AWS::AccountId}:role/*/${AirflowRole}
            - !Ref AWS::NoValue
          - Sid: CheckBucketPolicies
            Effect: Allow
            Action: [s3:GetBucketPolicy]
            Resource:
              - !GetAtt Store.Arn
              - !Sub arn:${AWS::Partition}:s3:::${SourceBucket}
          # Any key, since the one to find is the one that SourceKmsKeys leaves out.
          - Sid: CheckKeyPolicies
            Effect: Allow
            Action: [kms:GetKeyPolicy, kms:ListGrants]
            Resource: !Sub arn:${AWS::Partition}:kms:*:${AWS::AccountId}:key/*

  # Apart from AirflowPolicy, since a managed policy may have only 6,144 characters. The nodes never ask Glue.
  TablesPolicy:
    Type: AWS::IAM::ManagedPolicy
    Condition: HasTables
    Properties:
      Description: What offkilter needs in Airflow for Glue and for outputs. The same as iam-policy-tables.json.
      Roles: !If [HasAirflowRole, [!Ref AirflowRole], !Ref AWS::NoValue]
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - !If
            - HasSourceDatabase
            - Sid: LookUpSources
              Effect: Allow
              Action: [glue:GetTable, glue:GetPartitions]
              Resource:
                - !Sub arn:${AWS::Partition}:glue:${AWS::Region}:${AWS::AccountId}:catalog
                - !Sub arn:${AWS::Partition}:glue:${AWS::Region}:${AWS::AccountId}:database/${SourceDatabase}
                - !Sub arn:${AWS::Partition}:glue:${AWS::Region}:${AWS::AccountId}:table/${SourceDatabase}/*
            - !Ref AWS::NoValue
          - !If
            - HasOutputBucket
            - Sid: WriteOutputs
              Effect: Allow
              Action: [s3:ListBucket, s3:GetObject, s3:PutObject, s3:DeleteObject]
              Resource:
                - !Sub arn:${AWS::Partition}:s3:::${OutputBucket}
                - !Sub arn:${AWS::Partition}:s3:::${OutputBucket}/${OutputPrefix}*
            - !Ref AWS::NoValue
          - !If
            - HasOutputDatabase
            - Sid: RegisterOutputs
              Effect: Allow
              Action:
                - glue:GetDatabase
                - glue:CreateDatabase
                - glue:GetTable
                - glue:CreateTable
                - glue:UpdateTable
                - glue:GetPartitions
                - glue:BatchCreatePartition
                - glue:BatchDeletePartition
              Resource:
                - !Sub arn:${AWS::Partition}:glue:${AWS::Region}:${AWS::AccountId}:catalog
                - !Sub arn:${AWS::Partition}:glue:${AWS::Region}:${AWS::AccountId}:database/${OutputDatabase}
                - !Sub arn:${AWS::Partition}:glue:${AWS::Region}:${AWS::AccountId}:table/${OutputDatabase}/*
            - !Ref AWS::NoValue

Outputs:
  Region:
    Description: The pipeline file's cluster.region.
    Value: !Ref AWS::Region
  Store:
    Description: The pipeline file's store.
    Value: !Sub s3://${Store}/store
  ServiceRole:
    Description: The pipeline file's cluster.service_role.
    Value: !Ref ServiceRole
  InstanceProfile:
    Description: The pipeline file's cluster.instance_profile.
    Value: !Ref NodeProfile
  AirflowPolicy:
    Description: Attach this to the role that Airflow runs as, unless AirflowRole names it.
    Value: !Ref AirflowPolicy
  TablesPolicy:
    Condition: HasTables
    Description: Attach this to the same role.
    Value: !Ref TablesPolicy
