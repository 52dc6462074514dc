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
                Action: s3:ListBucket
                Resource:
                  - !GetAtt Store.Arn
                  - !Sub arn:${AWS::Partition}:s3:::${SourceBucket}
              - Effect: Allow
                Action: s3:GetObject
                Resource: !Sub arn:${AWS::Partition}:s3:::${SourceBucket}/${SourcePrefix}*
              - Effect: Allow
                Action: [s3:GetObject, s3:PutObject, s3:DeleteObject, s3:AbortMultipartUpload]
                Resource: !Sub ${Store.Arn}/*

  NodeProfile:
    Type: AWS::IAM::InstanceProfile
    Properties:
      Roles:
        - !Ref NodeRole

  AirflowPolicy:
    Type: AWS::IAM::ManagedPolicy
    Properties:
      Description: What offkilter needs in Airflow. The same as iam-policy.json.
      PolicyDocument:
        Version: '2012-10-17'
        Statement:
          - Sid: StartTaggedClusters
            Effect: Allow
            Action:
              - elasticmapreduce:RunJobFlow
              - elasticmapreduce:AddTags
            Resource: '*'
            Condition:
              'Null':
                aws:RequestTag/offkilter:deployment: 'false'
          - Sid: FindClusters
            Effect: Allow
            Action:
              - elasticmapreduce:ListClusters
              - elasticmapreduce:DescribeCluster
            Resource: '*'
          - Sid: UseAndEndTaggedClusters
            Effect: Allow
            Action:
              - elasticmapreduce:AddJobFlowSteps
              - elasticmapreduce:DescribeStep
              - elasticmapreduce:ListSteps
              - elasticmapreduce:CancelSteps
              - elasticmapreduce:TerminateJobFlows
            Resource: !Sub 'arn:${AWS::Partition}:elasticmapreduce:${AWS::Region}:${AWS::AccountId}:cluster/*'
            Condition:
              'Null':
                aws:ResourceTag/offkilter:deployment: 'false'
          - Sid: HandTheRolesToEmr
            Effect: Allow
            Action:
              - iam:PassRole
            Resource:
              - !GetAtt 'ServiceRole.Arn'
              - !GetAtt 'NodeRole.Arn'
            Condition:
              StringLike:
                iam:PassedToService:
                  - elasticmapreduce.amazonaws.com*
                  - ec2.amazonaws.com*
          - Sid: ListBuckets
            Effect: Allow
            Action:
              - s3:ListBucket
            Resource:
              - !GetAtt 'Store.Arn'
              - !Sub 'arn:${AWS::Partition}:s3:::${SourceBucket}'
          - Sid: ReadTheSource
            Effect: Allow
            Action:
              - s3:GetObject
            Resource: !Sub 'arn:${AWS::Partition}:s3:::${SourceBucket}/${SourcePrefix}*'
          - Sid: UseTheStore
            Effect: Allow
            Action:
              - s3:GetObject
              - s3:PutObject
              - s3:DeleteObject
            Resource: !Sub '${Store.Arn}/*'
          - Sid: DoctorOnly
            Effect: Allow
            Action:
              - elasticmapreduce:DescribeReleaseLabel
              - elasticmapreduce:ListSupportedInstanceTypes
              - elasticmapreduce:DescribeSecurityConfiguration
              - ec2:DescribeSubnets
              - ec2:DescribeSecurityGroups
            Resource: '*'
          - Sid: DoctorOnlyRoles
            Effect: Allow
            Action:
              - iam:GetRole
              - iam:GetInstanceProfile
            Resource:
              - !GetAtt 'ServiceRole.Arn'
              - !GetAtt 'NodeProfile.Arn'

Outputs:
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
    Description: Attach this to the role that Airflow runs as.
    Value: !Ref AirflowPolicy
